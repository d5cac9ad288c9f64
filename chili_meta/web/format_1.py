"""The migration of a field directory from format 1, which kept its records in manifest.csv and a JSON file."""

from dataclasses import replace
from pathlib import Path

from chili_meta.output.files import read_json, require_known_format, write_json
from chili_meta.web.manifest_file import ManifestFile
from chili_meta.web.store import FORMAT_VERSION, FieldStore

STATE_FILE = ".chili-meta-serve.json"


def migrate_format_1(store: FieldStore, start_classes: list[str]) -> None:
    """Fill a new store from the directory's manifest, class names and undo steps, in one transaction."""
    state_path = store.directory / STATE_FILE
    if store.get_setting("classes") is None:
        state = read_json(state_path, "format_version", "classes", "steps") or {"classes": [], "steps": []}
        require_known_format(state_path, state.get("format_version", 1), FORMAT_VERSION)
        with store.transaction():
            store.set_setting("classes", state["classes"])
            ManifestFile(store).import_changes([*start_classes, *state["classes"]])
            # Format 1 did not record when a label was given. Rows are in the order of upload, and steps are later.
            labelled = [record for record in store.records.values() if record.label]
            store.put_records(
                [replace(record, label_order=store.increment_counter("label_order")) for record in labelled]
            )
            migrate_steps(store, state["steps"])
    if state_path.exists():  # An earlier release must refuse the directory, since it would bypass the store.
        write_json(state_path, {"format_version": FORMAT_VERSION, "classes": [], "steps": []})


def migrate_steps(store: FieldStore, steps: list[dict]) -> None:
    """Log each undo step as an action, and give its photos the label order of that step."""
    for step in steps:
        label_order, changes, updated = store.increment_counter("label_order"), {}, []
        for before, label in zip(step["before"], step["labels"], strict=True):
            if (record := store.records.get(Path(before["path"]).stem)) is None:
                continue
            old_fields = {"label": before["label"], "purpose": before["purpose"]}
            new_fields = {"label": label, "purpose": before["purpose"]}
            if before["purpose"] == "pile":
                new_fields["purpose"] = "skipped" if step["title"].startswith("skipping ") else "suggested"
            if label:
                old_fields["label_order"] = record.label_order if before["label"] else 0
                new_fields["label_order"] = label_order
                updated.append(replace(record, label_order=label_order))
            changes[record.id] = (old_fields, new_fields)
        store.put_records(updated)
        store.log_action(step["client"], step["title"], changes)
