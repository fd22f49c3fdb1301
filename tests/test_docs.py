import re
from pathlib import Path

import pytest

from resflax.config.loading import parse, shipped_configs
from resflax.config.settings import defaults

ROOT = Path(__file__).parents[1]


def test_every_setting_is_documented_with_its_default():
    page = (ROOT / "docs/configs.md").read_text().partition("## Settings")[2]
    documented = {key: parse(text) for key, text in re.findall(r"^\| `([\w.]+)` \| `(.*?)` \|", page, re.MULTILINE)}
    assert documented == defaults()


def test_every_config_is_documented():
    page = (ROOT / "docs/configs.md").read_text()
    assert [name for name in shipped_configs() if f"`{name}`" not in page] == []


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
    for link, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / (link or page.name)).read_text(), re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
