-- A --data-dir as version 1 of the schema left it, from `sqlite3 .dump`. It never changes.
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE images (
  job TEXT NOT NULL REFERENCES jobs (id) ON DELETE CASCADE,
  position INTEGER NOT NULL,
  details TEXT NOT NULL,
  PRIMARY KEY (job, position)
);
INSERT INTO "images" VALUES('9b96f5eaf66e5d35906d7cd360144d13',0,'{"devices":[0,1],"index":0,"model":"miniature","request":{"clip-skip":2,"count":1,"guidance":7.5,"model":"miniature","prompt":"a red circle on a blue background","rng":"cpu","sampler":"euler","schedule":"leading","seed":7,"size":"64x64","steps":2},"seconds":0.029241918,"seed":7,"size":"64x64"}');
CREATE TABLE jobs (
  number INTEGER PRIMARY KEY AUTOINCREMENT,
  id TEXT NOT NULL UNIQUE,
  client TEXT NOT NULL,
  idempotency_key TEXT UNIQUE,
  digest TEXT NOT NULL,            -- Of what was submitted, to tell a repeat from a reuse of its key.
  status TEXT NOT NULL,
  turn INTEGER NOT NULL,           -- Of one client's jobs, the lowest goes next.
  created REAL NOT NULL,
  finished REAL,
  bytes INTEGER NOT NULL DEFAULT 0,
  format TEXT NOT NULL,
  quality INTEGER NOT NULL,
  error TEXT,
  request TEXT NOT NULL
);
INSERT INTO "jobs" VALUES(1,'9b96f5eaf66e5d35906d7cd360144d13','127.0.0.1 a','first','8b4de8d34ebf4c6ddf3dd53d9e2d220741da6dafceb9cea925ff7ae6cf7f27f5','done',1,1798216305.8819032,1798216306.0129411,5769,'png',90,NULL,'{"count":1,"model":"miniature","prompt":"a red circle on a blue background","rng":"cpu","seed":7,"size":"64x64","steps":2}');
INSERT INTO "jobs" VALUES(2,'62f66f17b173ae00d3c1cafe5f034762','127.0.0.1 a',NULL,'','failed',3,1798216306.0180488,1798216306.0322242,0,'png',90,'{"code":"invalid_request","message":"strength 0.1: that leaves none of the 2 steps; try 0.5 or more"}','{"count":1,"image":"image","model":"miniature","prompt":"a red circle on a blue background","rng":"cpu","seed":7,"size":"64x64","steps":2,"strength":0.1}');
INSERT INTO "jobs" VALUES(3,'8cc4dc28cbd320d46520f400305084ab','127.0.0.1 a',NULL,'','queued',5,1798216306.0784743,NULL,0,'webp',90,NULL,'{"count":2,"image":"image","model":"miniature","prompt":"a red circle on a blue background","rng":"cpu","seed":7,"size":"64x64","steps":2}');
CREATE TABLE pending (
  job TEXT NOT NULL REFERENCES jobs (id) ON DELETE CASCADE,
  position INTEGER NOT NULL,
  claimed INTEGER NOT NULL DEFAULT 0,
  attempts INTEGER NOT NULL DEFAULT 0,
  crashes INTEGER NOT NULL DEFAULT 0,
  PRIMARY KEY (job, position)
) WITHOUT ROWID;
INSERT INTO "pending" VALUES('8cc4dc28cbd320d46520f400305084ab',0,0,0,0);
INSERT INTO "pending" VALUES('8cc4dc28cbd320d46520f400305084ab',1,0,0,0);
CREATE INDEX jobs_by_status ON jobs (status, number);
CREATE INDEX jobs_by_end ON jobs (finished, bytes);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('jobs',3);
COMMIT;
