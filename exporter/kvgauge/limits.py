"""Sizes past which input is refused. Each is well above what real engines and people bring."""

MIB = 2**20

PAGE_BYTES = 32 * MIB  # 64 ranks of vLLM make about 3.5 MiB
SERIES_READ = 100_000  # series that an adapter reads from one page; 64 ranks make about 6,000
RANKS = 1024  # models times ranks on one page
SERIES_CHARACTERS = 16_384  # one name with all its labels; vLLM's cache settings take about 1,500
LABEL_CHARACTERS = 512  # a label that kvgauge exports, such as the model's name
SIDE_BYTES = 4 * MIB  # an answer from a side endpoint
SETTINGS_BYTES = MIB
RECORD_BYTES = 2 * PAGE_BYTES  # one line of a recording; the recording itself is streamed and has no limit
ENGINES = 256  # engine URLs of one sidecar
