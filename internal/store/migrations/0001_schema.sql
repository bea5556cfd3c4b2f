-- +goose NO TRANSACTION
-- Every statement may run twice: ClickHouse has no lock to keep two processes from migrating at once.
-- The large tables merge ten parts at a time and keep no statistics, since merging is most of ClickHouse's work.

-- +goose Up
CREATE TABLE IF NOT EXISTS content (
    project  LowCardinality(String),
    trace_id FixedString(16),
    day      Date,
    hash     FixedString(16) CODEC(NONE),
    body     String CODEC(ZSTD(3))
) ENGINE = ReplacingMergeTree
PARTITION BY day
ORDER BY (project, trace_id, hash)
SETTINGS index_granularity = 2048, max_compress_block_size = 2097152, merge_selector_base = 10, auto_statistics_types = '';

-- earliness makes a merge keep the first receipt of a record that was sent again.
CREATE TABLE IF NOT EXISTS spans (
    project   LowCardinality(String),
    trace_id  FixedString(16),
    span_id   FixedString(8) CODEC(NONE),
    hash      UInt64 CODEC(NONE),
    received  DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    earliness UInt64 MATERIALIZED bitNot(toUInt64(toUnixTimestamp64Micro(received))) CODEC(ZSTD(1)),
    emitter   FixedString(16),
    size      UInt64 CODEC(T64, LZ4),
    body      String CODEC(ZSTD(3))
) ENGINE = ReplacingMergeTree(earliness)
PARTITION BY toDate(received)
ORDER BY (project, trace_id, span_id, hash)
SETTINGS index_granularity = 1024, merge_selector_base = 10, auto_statistics_types = '';

CREATE TABLE IF NOT EXISTS logs (
    project   LowCardinality(String),
    trace_id  FixedString(16),
    span_id   FixedString(8),
    hash      UInt64 CODEC(NONE),
    received  DateTime64(6, 'UTC') CODEC(ZSTD(1)),
    earliness UInt64 MATERIALIZED bitNot(toUInt64(toUnixTimestamp64Micro(received))) CODEC(ZSTD(1)),
    emitter   FixedString(16),
    size      UInt64 CODEC(T64, LZ4),
    body      String CODEC(ZSTD(3)),
    request   UInt64,
    position  UInt32
) ENGINE = ReplacingMergeTree(earliness)
PARTITION BY toDate(received)
ORDER BY (project, trace_id, span_id, hash)
SETTINGS index_granularity = 1024, merge_selector_base = 10, auto_statistics_types = '';

-- A row with a hold_until is a timer that the settler left. Any other is a batch to be settled.
-- A row that cancels another repeats its other columns, since a merge keeps either's.
CREATE TABLE IF NOT EXISTS pending (
    project    LowCardinality(String),
    trace_id   FixedString(16),
    batch      UInt64,
    sign       Int64,
    received   Int64 COMMENT 'Unix microseconds',
    hold_until Int64 COMMENT 'Unix microseconds',
    finished   Bool  COMMENT 'the batch has a parentless span, or the timer is for a finished run'
) ENGINE = SummingMergeTree(sign)
ORDER BY (project, trace_id, batch)
SETTINGS auto_statistics_types = '';

-- A past day is merged into one part, in which FINAL has nothing to do.
CREATE TABLE IF NOT EXISTS runs (
    project            LowCardinality(String),
    trace_id           FixedString(16),
    version            UInt64,
    first_received     DateTime64(6, 'UTC'),
    listed_ns          Int64 COMMENT 'the earlier of start and first receipt',
    start_ns           Int64,
    end_ns             Int64,
    finished           Bool,
    agent              LowCardinality(String),
    service            LowCardinality(String),
    conversation_id    String,
    user_id            String,
    release            LowCardinality(String),
    environment        LowCardinality(String),
    experiment         LowCardinality(String),
    task_id            String,
    trial              String,
    span_count         Int64,
    step_count         Int64,
    step_kinds         Array(LowCardinality(String)),
    model_calls        Int64,
    tool_calls         Int64,
    input_tokens       Nullable(Int64),
    output_tokens      Nullable(Int64),
    cache_read_tokens  Nullable(Int64),
    cache_write_tokens Nullable(Int64),
    reasoning_tokens   Nullable(Int64),
    cost_usd           Nullable(Float64),
    input              String CODEC(ZSTD(1)),
    final_answer       String CODEC(ZSTD(1)),
    stop_reason        LowCardinality(String),
    is_fork            Bool,
    parent_run_id      String,
    parent_step_id     String,
    replay_id          String,
    replay_mode        LowCardinality(String),
    models             Array(LowCardinality(String)) COMMENT 'those that answered, and then those that were only asked for',
    models_answered    UInt16,
    codes              Array(LowCardinality(String)) COMMENT 'of findings of any severity',
    routes             Array(LowCardinality(String)),
    prompts            Array(LowCardinality(String)) COMMENT 'NAME@VERSION',
    grades             Array(LowCardinality(String)) COMMENT 'GRADER:VERDICT',
    faults             Array(LowCardinality(String)) COMMENT 'CODE:TOOL of errors and warnings',
    tools              Array(LowCardinality(String)),
    calls_by_tool      Array(UInt32) COMMENT 'with the next three, an entry for each of tools',
    outcomes_by_tool   Array(UInt32) COMMENT 'calls whose outcome is known',
    errors_by_tool     Array(UInt32),
    seconds_by_tool    Array(Array(Float32)),
    tool_outcomes      UInt32,
    tool_errors        UInt32,
    judged             LowCardinality(String) COMMENT 'empty, pass, error, low or split',
    fault_step         String COMMENT 'the step of the first fault, in words',
    verdict            LowCardinality(String),
    standing           LowCardinality(String) MATERIALIZED if(finished, verdict, 'running'),
    report             String COMMENT 'grading.Report as JSON' CODEC(ZSTD(1))
) ENGINE = ReplacingMergeTree(version)
PARTITION BY toDate(first_received)
ORDER BY (project, trace_id)
SETTINGS index_granularity = 1024, auto_statistics_types = '', min_age_to_force_merge_seconds = 3600, min_age_to_force_merge_on_partition_only = 1;

CREATE TABLE IF NOT EXISTS replays (
    project LowCardinality(String),
    id      String,
    version UInt64,
    run_ids Array(String) COMMENT 'the runs that it forks',
    status  LowCardinality(String),
    created DateTime64(9, 'UTC'),
    body    String CODEC(ZSTD(1))
) ENGINE = ReplacingMergeTree(version)
ORDER BY (project, id);

-- What a search reads of a run, beside its row of runs. Those stay narrow, for lists and charts.
CREATE TABLE IF NOT EXISTS documents (
    project          LowCardinality(String),
    trace_id         FixedString(16),
    version          UInt64,
    day              Date COMMENT 'of first receipt',
    words            String CODEC(ZSTD(3)),
    attribute_keys   Array(LowCardinality(String)),
    attribute_values Array(String) CODEC(ZSTD(3)),
    INDEX by_word words TYPE text(tokenizer = splitByNonAlpha),
    INDEX by_value attribute_values TYPE bloom_filter GRANULARITY 1
) ENGINE = ReplacingMergeTree(version)
PARTITION BY day
ORDER BY (project, trace_id)
SETTINGS index_granularity = 256, merge_selector_base = 10, auto_statistics_types = '';

CREATE TABLE IF NOT EXISTS labels (
    project       LowCardinality(String),
    trace_id      FixedString(16),
    id            String,
    created       DateTime64(9, 'UTC'),
    removed       Bool,
    by_user       Bool COMMENT 'an end user gave it, and not a reviewer',
    author        String,
    step_id       String,
    grader        LowCardinality(String),
    wrong_finding LowCardinality(String),
    verdict       LowCardinality(String),
    category      LowCardinality(String),
    note          String CODEC(ZSTD(1)),
    name          LowCardinality(String),
    score         Nullable(Float64)
) ENGINE = ReplacingMergeTree(created)
ORDER BY (project, trace_id, id);

CREATE TABLE IF NOT EXISTS judgements (
    project     LowCardinality(String),
    trace_id    FixedString(16),
    created     DateTime64(9, 'UTC'),
    run_version UInt64 COMMENT 'of the summary that was judged, without its regrades',
    body        String CODEC(ZSTD(1))
) ENGINE = ReplacingMergeTree(created)
ORDER BY (project, trace_id);

-- Every paid call of the judge: its cache, and the ledger of its budget.
CREATE TABLE IF NOT EXISTS judge_calls (
    project         LowCardinality(String),
    trace_id        FixedString(16),
    request         String COMMENT 'a hash of the model and the prompt',
    created         DateTime64(9, 'UTC'),
    cost_usd        Float64,
    unpriced_tokens Int64,
    answer          String COMMENT 'empty if it was not valid' CODEC(ZSTD(1))
) ENGINE = ReplacingMergeTree
PARTITION BY toDate(created)
ORDER BY (project, request, created);

-- A row holds what one version changed, so a version is written whole or not at all.
CREATE TABLE IF NOT EXISTS datasets (
    project LowCardinality(String),
    name    String,
    version UInt32,
    head    String COMMENT 'the version without its tasks',
    change  String CODEC(ZSTD(1))
) ENGINE = ReplacingMergeTree
ORDER BY (project, name, version);

CREATE TABLE IF NOT EXISTS experiments (
    project LowCardinality(String),
    name    String,
    updated DateTime64(9, 'UTC'),
    created DateTime64(9, 'UTC'),
    dataset String,
    trials  Int32,
    tasks   String CODEC(ZSTD(1))
) ENGINE = ReplacingMergeTree(updated)
ORDER BY (project, name);

CREATE TABLE IF NOT EXISTS trials (
    project    LowCardinality(String),
    experiment String,
    task_id    String,
    number     Int32,
    updated    DateTime64(9, 'UTC'),
    body       String CODEC(ZSTD(1))
) ENGINE = ReplacingMergeTree(updated)
ORDER BY (project, experiment, task_id, number);

-- Small named records, such as saved views.
CREATE TABLE IF NOT EXISTS shelves (
    shelf   LowCardinality(String),
    project LowCardinality(String),
    name    String,
    updated DateTime64(9, 'UTC'),
    body    String COMMENT 'empty once deleted' CODEC(ZSTD(1))
) ENGINE = ReplacingMergeTree(updated)
ORDER BY (shelf, project, name);

-- The reference that a run is graded against, since it was a trial of a task.
CREATE TABLE IF NOT EXISTS expectations (
    project  LowCardinality(String),
    trace_id FixedString(16),
    created  DateTime64(9, 'UTC'),
    body     String CODEC(ZSTD(1))
) ENGINE = ReplacingMergeTree(created)
ORDER BY (project, trace_id);

-- What has been deleted. The key is a trace id for a run, and otherwise a hash.
CREATE TABLE IF NOT EXISTS tombstones (
    kind    LowCardinality(String),
    project LowCardinality(String),
    key     FixedString(16),
    cause   FixedString(16) COMMENT 'the key of what the deletion named',
    copies  Bool COMMENT 'the deletion took in dataset copies',
    created DateTime64(6, 'UTC')
) ENGINE = ReplacingMergeTree(created)
ORDER BY (kind, project, key, cause, copies);

-- A backup waits here until all of it has come. Merging it would only take time and room.
CREATE TABLE IF NOT EXISTS restoring (
    number UInt32,
    data   String CODEC(ZSTD(1))
) ENGINE = MergeTree
ORDER BY number
SETTINGS max_bytes_to_merge_at_max_space_in_pool = 1, parts_to_delay_insert = 1000000, parts_to_throw_insert = 1000000, max_parts_in_total = 1000000;

-- API keys and people's sessions. Only the hash of a secret is kept.
CREATE TABLE IF NOT EXISTS credentials (
    hash    String,
    updated DateTime64(9, 'UTC'),
    project LowCardinality(String) COMMENT 'of a key, with * for all; empty for a session',
    expires DateTime('UTC') COMMENT 'of a session',
    body    String COMMENT 'empty once revoked'
) ENGINE = ReplacingMergeTree(updated)
ORDER BY hash
TTL expires DELETE WHERE project = '';

CREATE TABLE IF NOT EXISTS audit_log (
    project LowCardinality(String),
    time    DateTime64(9, 'UTC'),
    actor   String,
    address String,
    action  LowCardinality(String),
    detail  String
) ENGINE = ReplacingMergeTree
ORDER BY (project, time, actor, action);
