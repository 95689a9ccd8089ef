CREATE TABLE fencelock_leases (
  name VARBINARY(255) NOT NULL, owner BINARY(16) NOT NULL, token BIGINT NOT NULL,
  permits INT NOT NULL, beat BIGINT NOT NULL, since DATETIME(6) NOT NULL,
  expires_at DATETIME(6) NOT NULL, label VARBINARY(1024) NOT NULL, PRIMARY KEY (name, owner)
) ENGINE = InnoDB COMMENT = 'fencelock format 1';
CREATE TABLE fencelock_tokens (slot SMALLINT NOT NULL, token BIGINT NOT NULL, PRIMARY KEY (slot))
  ENGINE = InnoDB COMMENT = 'fencelock format 1';
CREATE TABLE fencelock_markers (
  name VARBINARY(255) NOT NULL, last_run BIGINT NOT NULL, keep_until BIGINT NOT NULL,
  PRIMARY KEY (name)
) ENGINE = InnoDB COMMENT = 'fencelock format 1';
CREATE TABLE fencelock_locks (
  name VARBINARY(255) NOT NULL, created_at DATETIME(6) NOT NULL, PRIMARY KEY (name)
) ENGINE = InnoDB COMMENT = 'fencelock format 1';
CREATE TABLE fencelock_queue (
  name VARBINARY(255) NOT NULL, owner BINARY(16) NOT NULL, token BIGINT NOT NULL,
  permits INT NOT NULL, beat BIGINT NOT NULL, since DATETIME(6) NOT NULL,
  expires_at DATETIME(6) NOT NULL, label VARBINARY(1024) NOT NULL,
  granted BIGINT NOT NULL DEFAULT 0, PRIMARY KEY (name, owner)
) ENGINE = InnoDB COMMENT = 'fencelock format 1';
CREATE TABLE fencelock_notices (
  name VARBINARY(255) NOT NULL, owner BINARY(16) NOT NULL, token BIGINT NOT NULL,
  connection_id BIGINT NOT NULL, since DATETIME(6) NOT NULL, expires_at DATETIME(6) NOT NULL,
  label VARBINARY(1024) NOT NULL, PRIMARY KEY (name, owner)
) ENGINE = InnoDB COMMENT = 'fencelock format 1';
CREATE TABLE fencelock_epoch (
  id TINYINT NOT NULL, base BIGINT NOT NULL, origin BIGINT NOT NULL, server_id BIGINT NOT NULL,
  PRIMARY KEY (id)
) ENGINE = InnoDB COMMENT = 'fencelock format 1';

SET @now = UTC_TIMESTAMP(6), @later = UTC_TIMESTAMP(6) + INTERVAL 1 HOUR;
INSERT INTO fencelock_leases VALUES
  ('held',    'zzzzzzzzzzzzzzzz', 7, 0,          0, @now, @later, 'the holder'),
  ('held',    'aaaaaaaaaaaaaaaa', 8, 0,          0, @now, @later, 'a waiter'),
  ('read',    'aaaaaaaaaaaaaaaa', 9, 2147483647, 0, @now, @later, ''),
  ('permits', 'aaaaaaaaaaaaaaaa', 9, 2,          0, @now, @later, ''),
  ('a',       'aaaaaaaaaaaaaaaa', 9, 0,          0, @now, @now,   'expired');
INSERT INTO fencelock_tokens VALUES (288, 5000000000000000);
INSERT INTO fencelock_markers VALUES ('job', UNIX_TIMESTAMP() * 1000000, 4000000000000000);
INSERT INTO fencelock_locks VALUES ('row', @now);
INSERT INTO fencelock_queue VALUES
  ('row',      'aaaaaaaaaaaaaaaa', 8, 0,          0, @now, @later, 'a waiter', 0),
  ('row-read', 'aaaaaaaaaaaaaaaa', 9, 2147483647, 0, @now, @later, 'a reader', 6);
INSERT INTO fencelock_notices VALUES ('row', 'bbbbbbbbbbbbbbbb', 0, 0, @now, @later, '');
INSERT INTO fencelock_epoch VALUES (1, 4000000000000000, 0, 0)
