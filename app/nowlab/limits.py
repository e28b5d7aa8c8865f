"""Limits on input, set above real use. docs/security.md lists them."""

MAX_BODY_BYTES = 16 * 2**20  # also after decompression
MAX_FILE_BYTES = 512 * 2**20
MAX_BATCH = 20_000
LIVE_BATCH = 50  # larger batches run apart, so that a backfill cannot hold up live estimates
MAX_STORED_CELLS = 4_000_000  # samples x the asset's tags; a full body holds half as many readings
MAX_ANSWERED_INPUTS = 2_000_000  # samples x the inputs of all the sensors that answer
MAX_ANSWERS = 60_000  # samples x sensors
EXPLAIN_COST = 20  # an explained answer counts as so many
MAX_TAG_REASONS = 10  # that an answer lists one by one
MAX_TAGS = 1000  # of one sensor, where a spectrum counts as one
MIN_CHANNELS, MAX_CHANNELS = 8, 4096  # of a spectrum
MAX_SPECTRA = 2  # inputs of one sensor
MAX_TAGS_EVER = 10_000  # a removed tag keeps its history, and so its place
MAX_SITE_ENTRIES = 2000  # sensors, and assets, in one site file
MAX_CALCULATED = 100  # inputs of one sensor
MAX_FORMULA = 1000  # characters
MAX_FORMULA_DEPTH = 30
MAX_CATEGORIES = 4  # inputs of one sensor
MAX_CATEGORY_TEXT = 100  # characters; a longer one is a bad reading
MAX_ANALYSERS = 4  # tags of one sensor, and as many sources of results
MAX_COMPOSITE_DAYS = 31
MAX_EXCLUSIONS = 1000
MAX_IMPORTED_RESULTS = 250_000
MAX_FAULT_LABELS = 20_000
MAX_LABEL_CHANGES = 200  # of one result or fault label, since each message is compared with them
MAX_PAGE = 100_000
