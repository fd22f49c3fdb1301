"""The report of one run, from whatever its folder holds so far."""

from typing import Any

from resflax.analysis import pictures, run_charts
from resflax.analysis.page import write_page
from resflax.analysis.wording import accuracy_of, balance_of, command_for, early_ending, interval_of, unrelated_of
from resflax.config.settings import code_in
from resflax.config.user_code import is_label
from resflax.runs.details import Details, load_details
from resflax.runs.display import cells
from resflax.runs.folder import RunFolder
from resflax.training.class_metrics import class_scores, is_uneven


def write_run_report(
    folder: RunFolder, summary: dict[str, Any] | None = None, details: Details | None = None, note: str = ""
) -> None:
    """Write `report.html`, from the folder's own summary and details unless those are given."""
    record, history = folder.record(), folder.history()
    assert record is not None
    summary, details = summary or folder.summary(), details or load_details(folder.path)
    names = list(record["class_names"])
    shown = {"curves": run_charts.curves(history), **run_charts.other_metrics(history)} if history else {}
    mistakes = describe_mistakes(details, names) if details else []
    if details:
        shown["confusion"] = run_charts.confusion(details["labels"], details["predicted"], names)
        zoom = max(96 // details["example"].shape[1], 1)
        shown |= {m["picture"]: pictures.image_png(m["image"], zoom) for m in mistakes}
        for mistake, heat in zip(mistakes, details.get("mistake_maps", ()), strict=False):
            shown[f"{mistake['picture']}-map"] = pictures.heat_png(mistake["image"], heat, zoom)
        shown["example"] = pictures.image_png(details["example"], zoom)
    if "filters" in details:
        shown["filters"] = pictures.filters_png(details["filters"])
        shown["feature-maps"] = pictures.feature_maps_png(details["feature_maps"])
    columns = [details[f"layer_{key}"].tolist() for key in ("names", "outputs", "parameters", "flops") if details]
    write_page(
        folder.path,
        "run.html",
        shown,
        title=record["settings"]["name"],
        record=record,
        summary=summary,
        accuracy=accuracy_of(summary) if summary and summary["test_examples"] else None,
        balance=balance_of(summary) if summary and details and is_uneven(details["labels"]) else "",
        unrelated=interval_of(summary) + unrelated_of(summary) if summary else "",
        ending=early_ending(summary) if summary else "",
        divergence=None if summary else folder.divergence(),
        epochs_done=len(history),
        last_metrics=cells({name: history[-1][name] for name in run_charts.other_names(history[-1])})
        if history
        else {},
        note=note,
        split=str(details.get("split", "")),
        classes=class_scores(details["labels"], details["predicted"], names) if details else [],
        mistakes=mistakes,
        layers=list(zip(*columns, strict=True)),
        command=command_for(record["settings"]),
        objects=[code for code in code_in(record["settings"]).values() if is_label(code)],
        trained_by=record.get("trained_by", [{"from_step": 0, "versions": record["versions"]}]),
    )


def describe_mistakes(details: Details, names: list[str]) -> list[dict[str, Any]]:
    found = zip(details["mistakes"], details["mistake_confidence"], details["mistake_images"], strict=True)
    return [
        {
            "picture": f"mistake-{rank:02}",
            "image": image,
            "name": str(details["mistake_files"][rank - 1]) if "mistake_files" in details else f"#{index}",
            "label": names[details["labels"][index]],
            "predicted": names[details["predicted"][index]],
            "confidence": float(confidence),
        }
        for rank, (index, confidence, image) in enumerate(found, 1)
    ]
