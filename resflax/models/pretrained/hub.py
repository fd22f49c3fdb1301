"""Fetches a timm model from the Hugging Face hub."""

from pathlib import Path

from resflax.errors import OutageError, UserError, first_line, is_outage
from resflax.models.pretrained.timm import FILE, description


def download(name: str) -> Path:
    """Fetch a hub model's weights and `config.json`, or find them in the cache, and return the weights' path."""
    from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache

    def fetch(file: str) -> Path:
        if isinstance(cached := try_to_load_from_cache(name, file), str):
            return Path(cached)
        # With no network this fails at once, where the download would keep trying for half a minute.
        get_hf_file_metadata(hf_hub_url(name, file), timeout=constants.HF_HUB_ETAG_TIMEOUT)
        return Path(hf_hub_download(name, file))

    try:
        description(fetch("config.json"), name)  # Refuse another architecture before downloading it.
        return fetch(FILE)
    except UserError:
        raise
    except Exception as error:  # The hub's client passes on the exceptions of its own libraries.
        raise (OutageError if is_outage(error) else UserError)(
            f"{name} is not a file or folder here, and the Hugging Face hub did not give it: {first_line(error)}\n"
            f"Check the name. With no network, get its {FILE} and config.json elsewhere, and give their folder."
        ) from error
