CREATE TABLE IF NOT EXISTS fencelock_markers (
  name       VARBINARY(255) NOT NULL,
  last_run   BIGINT         NOT NULL,
  keep_until BIGINT         NOT NULL,
  seal       FLOAT          NULL,
  PRIMARY KEY (name)
) ENGINE = InnoDB COMMENT = 'fencelock format 2';
