-- It has one record.
CREATE TABLE state (
    revision INTEGER NOT NULL, -- It rises whenever the rows or their answers change.
    json TEXT NOT NULL         -- `State` in database.py
);

-- Every row that an input has had. A row's cells never change, so an edited row is a new one.
CREATE TABLE rows (
    id INTEGER PRIMARY KEY,
    digest BLOB NOT NULL,
    occurrence INTEGER NOT NULL, -- It tells identical rows apart, counting from 1.
    lasting INTEGER,             -- The id of the first version of this row, if it is a later one.
    name BLOB,                   -- The digest of its cells under --key.
    file BLOB,                   -- The digest of its file's name and bytes.
    page INTEGER,                -- Its page, or -1 for the whole file, or 0 if that awaits conversion.
    dropped REAL,                -- When the input ceased to have it.
    extra TEXT,                  -- What else is known of it, as JSON.
    cells BLOB NOT NULL
);
CREATE UNIQUE INDEX rows_by_digest ON rows (digest, occurrence);
CREATE INDEX rows_by_lasting ON rows (lasting) WHERE lasting IS NOT NULL;
CREATE INDEX rows_by_name ON rows (name) WHERE name IS NOT NULL;
CREATE INDEX rows_by_file ON rows (file, page) WHERE file IS NOT NULL;
CREATE INDEX dropped_rows ON rows (dropped) WHERE dropped IS NOT NULL;

-- A pruned version of a row that the run still has. An open table may have its id.
CREATE TABLE erased (
    id INTEGER PRIMARY KEY,
    row INTEGER NOT NULL,  -- The version that stands for it.
    columns TEXT NOT NULL  -- The columns in which that version has the same cells, as JSON.
);
CREATE INDEX erased_by_row ON erased (row);

-- The rows of the input as it now is, in order. A row that --append keeps has a place below 0.
CREATE TABLE places (
    place INTEGER PRIMARY KEY,
    row INTEGER NOT NULL,
    occurrence INTEGER,
    label TEXT NOT NULL -- Where a person would look for it, such as "line 3".
);
CREATE UNIQUE INDEX places_by_row ON places (row);

CREATE TABLE models (id INTEGER PRIMARY KEY, name TEXT NOT NULL, weights TEXT, fingerprint TEXT);

-- A setup is a model together with the settings that shape its jobs.
CREATE TABLE setups (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    model INTEGER NOT NULL,
    settings TEXT NOT NULL, -- The digest of each setting, as JSON.
    used REAL NOT NULL
);

CREATE TABLE answers (
    id INTEGER PRIMARY KEY,
    setup INTEGER NOT NULL,
    row INTEGER NOT NULL,
    job BLOB,       -- The digest of the model and of the job, but for max_tokens.
    tokens INTEGER, -- The least max_tokens that gives it or, negated, the only one. NULL is none.
    marks INTEGER NOT NULL,
    reading TEXT,   -- The settings that it was last read under, such as its locale.
    answer BLOB NOT NULL
);
CREATE UNIQUE INDEX answers_by_row ON answers (setup, row);
CREATE INDEX answers_by_job ON answers (job, tokens);

-- The results of a long text's parts, until its row has an answer.
CREATE TABLE parts (key TEXT PRIMARY KEY, result TEXT NOT NULL);
CREATE TABLE documents (key TEXT PRIMARY KEY, converted TEXT NOT NULL);

CREATE TABLE exports (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    made REAL NOT NULL,
    json TEXT NOT NULL -- `Export` in exports.py
);

-- What a row looked like in an export, if that differs from the export before.
CREATE TABLE shown (
    id INTEGER PRIMARY KEY,
    row INTEGER NOT NULL,
    export INTEGER,       -- It is NULL if the row was seen elsewhere than in a table.
    answer BLOB NOT NULL, -- The model's answer.
    decided BLOB,         -- What a person's decisions had made of it, if there were any.
    marks BLOB            -- Each line's cells in the columns that the run fills, if it could be edited.
);
CREATE INDEX shown_by_row ON shown (row, export);

-- Decisions are only ever added. A later one about the same value overrules an earlier one.
CREATE TABLE decisions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    lasting INTEGER NOT NULL,
    row INTEGER NOT NULL,
    shown INTEGER NOT NULL,
    export INTEGER, -- The table that it was made in.
    made REAL NOT NULL,
    json TEXT NOT NULL -- `Decision` in decisions.py
);
CREATE INDEX decisions_by_row ON decisions (lasting);
