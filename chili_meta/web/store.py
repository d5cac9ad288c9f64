"""The field store: one SQLite database with everything that the page has recorded.

The model and manifest.csv are functions of this store, which is the only state that a restart reads.
"""

import json
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from chili_meta.data.names import name_key
from chili_meta.errors import UserError
from chili_meta.output.files import require_known_format

FORMAT_VERSION = 2
STORE_FILE = ".chili-meta-serve.sqlite3"
MAX_NAME_LENGTH = 80
SCHEMA = """
CREATE TABLE photos (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE actions (
    id INTEGER PRIMARY KEY, client TEXT NOT NULL, title TEXT NOT NULL, changes TEXT NOT NULL
);
CREATE INDEX actions_by_client ON actions (client);
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE samples (
    photo_id TEXT, encoder TEXT, columns TEXT NOT NULL, arrays BLOB NOT NULL, landmarks BLOB,
    PRIMARY KEY (photo_id, encoder)
);
CREATE TABLE manifest_rows (
    photo_id TEXT, revision INTEGER, is_import INTEGER, cells TEXT NOT NULL,
    PRIMARY KEY (photo_id, revision, is_import)
);
"""

Fields = dict[str, Any]  # Values of some of a `Record`'s fields, by name.


@dataclass(frozen=True)
class Record:
    """A photo. Its file is named for its digest, and never for what a user typed."""

    id: str  # The digest of its content.
    path: str = ""  # Relative to the directory; "" for a photo that came in a model file.
    label: str = ""
    label_order: int = 0  # Larger for a later label; 0 if it never had one. With no `label`, the label was removed.
    plant_id: str = ""
    plot: str = ""
    date: str = ""
    uploaded_as: str = ""
    purpose: str = ""  # diagnose, teach or pile; a photo of the pile then becomes suggested or skipped.
    user_columns: dict[str, str] = field(default_factory=dict)  # Its cells in the manifest's added columns.
    is_deleted: bool = False  # Whether a user deleted its row of the manifest.
    is_unlabelled_example: bool = False  # Whether `enroll --unlabelled` added it to the model.

    @property
    def is_listed(self) -> bool:
        """Whether the page and the manifest show it."""
        return bool(self.path) and not self.is_deleted

    @property
    def default_plant_id(self) -> str:
        return f"group-{self.id[:10]}"


class Action(NamedTuple):
    """A change that its client can undo."""

    id: int
    title: str
    changes: dict[str, tuple[Fields, Fields]]  # The fields before and after, by photo id.


class FieldStore:
    """Safe to share between threads. `records` is replaced and never mutated, so reading it needs no lock."""

    def __init__(self, directory: Path) -> None:
        self.directory, self.path = directory, directory / STORE_FILE
        self.lock = threading.RLock()
        self.connection = sqlite3.connect(self.path, isolation_level=None, check_same_thread=False)
        try:
            ((version,),) = self.query("PRAGMA user_version")
            require_known_format(self.path, version, FORMAT_VERSION)
            if version == 0:
                self.connection.executescript(f"BEGIN; {SCHEMA} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;")
            rows = self.query("SELECT id, record FROM photos ORDER BY rowid")
        except sqlite3.Error as error:
            self.close()
            raise UserError(
                f"Cannot open {self.path}: {error}. If it is damaged, move it out of the directory, and `serve` "
                "rebuilds it from manifest.csv and model.safetensors."
            ) from error
        except UserError:
            self.close()
            raise
        self.records: Mapping[str, Record] = {photo_id: Record(**json.loads(record)) for photo_id, record in rows}

    def close(self) -> None:
        with self.lock:
            self.connection.close()

    def query(self, statement: str, *parameters: Any) -> list[Any]:
        with self.lock:
            return self.connection.execute(statement, parameters).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Make all changes in the block durable, or none. A nested transaction is part of the outer one."""
        with self.lock:
            if self.connection.in_transaction:
                yield
                return
            records_before = self.records
            try:
                with self.connection:
                    self.connection.execute("BEGIN IMMEDIATE")
                    yield
            except BaseException as error:
                self.records = records_before
                if isinstance(error, sqlite3.OperationalError):
                    raise UserError(f"Cannot write {self.path}: {error}. The change is not saved.") from error
                raise

    def get_setting(self, name: str, default: Any = None) -> Any:
        rows = self.query("SELECT value FROM settings WHERE name = ?", name)
        return json.loads(rows[0][0]) if rows else default

    def set_setting(self, name: str, value: Any) -> None:
        with self.transaction():
            self.query("INSERT OR REPLACE INTO settings VALUES (?, ?)", name, json.dumps(value))

    def increment_counter(self, name: str) -> int:
        """Return the next value of a counter that starts at 1."""
        with self.transaction():
            self.set_setting(name, value := self.get_setting(name, 0) + 1)
        return value

    def put_records(self, records: Iterable[Record]) -> None:
        with self.transaction():
            changed = {record.id: record for record in records if record != self.records.get(record.id)}
            self.connection.executemany(
                "INSERT INTO photos VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET record = excluded.record",
                [(record.id, json.dumps(asdict(record))) for record in changed.values()],
            )
            if changed:
                self.records = {**self.records, **changed}

    def apply_action(self, client: str, title: str, updates: Mapping[str, Fields]) -> None:
        """Set these fields of these photos, as one action that `client` can undo."""
        with self.transaction():
            changes = {
                photo_id: ({name: getattr(self.records[photo_id], name) for name in fields}, fields)
                for photo_id, fields in updates.items()
            }
            self.put_records([replace(self.records[photo_id], **fields) for photo_id, fields in updates.items()])
            self.log_action(client, title, changes)

    def log_action(self, client: str, title: str, changes: Mapping[str, tuple[Fields, Fields]]) -> None:
        with self.transaction():
            self.query("INSERT INTO actions VALUES (NULL, ?, ?, ?)", client, json.dumps(title), json.dumps(changes))

    def get_last_action(self, client: str) -> Action | None:
        rows = self.query("SELECT id, title, changes FROM actions WHERE client = ? ORDER BY id DESC LIMIT 1", client)
        return Action(rows[0][0], json.loads(rows[0][1]), json.loads(rows[0][2])) if rows else None

    def undo_last_action(self, client: str) -> list[Record]:
        """Restore the fields that the action set, and return those records. Later changes by others stay."""
        with self.transaction():
            if (action := self.get_last_action(client)) is None:
                raise UserError("There is nothing to undo.")
            restored = []
            for photo_id, (before, after) in action.changes.items():
                record = self.records[photo_id]
                if record.label_order == after.get("label_order", record.label_order):
                    fields = {name: value for name, value in before.items() if getattr(record, name) == after[name]}
                    restored.append(replace(record, **fields))
            self.put_records(restored)
            self.query("DELETE FROM actions WHERE id = ?", action.id)
        return restored


def qualify_plant_id(plant: str, plot: str) -> str:
    """Prefix a plant's name with its plot, because plant 1 of another plot is another plant."""
    if not plant or not plot or name_key(plant).startswith(name_key(f"{plot}/")):
        return plant
    return f"{plot}/{plant}"
