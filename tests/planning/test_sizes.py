import pytest

from kvgauge.planning.gpus import parse_gpu
from kvgauge.planning.sizes import GIB, format_bytes, parse_bytes, parse_lengths, parse_rate, parse_tokens


@pytest.mark.parametrize(
    ("parse", "text", "expected"),
    [
        (parse_bytes, "80GB", 80e9),
        (parse_bytes, "80 gb", 80e9),
        (parse_bytes, " 80 GiB ", 80 * GIB),
        (parse_bytes, "80\N{NO-BREAK SPACE}GiB", 80 * GIB),
        (parse_bytes, "80Gi", 80 * GIB),
        (parse_bytes, "80g", 80 * GIB),
        (parse_bytes, ".5T", 512 * GIB),
        (parse_bytes, "81,559MiB", 81559 * 2**20),
        (parse_bytes, "42949672960", 40 * GIB),
        (parse_bytes, "4e10", 40e9),
        (parse_tokens, "32K", 32768),
        (parse_tokens, "32,768", 32768),
        (parse_tokens, "1.5k", 1536),
        (parse_tokens, "1M", 2**20),
        (parse_rate, "600/min", 10),
        (parse_lengths, "2k:75%, 32k:25%", {2048: 0.75, 32768: 0.25}),
        (parse_lengths, "2k:3,32k:1", {2048: 0.75, 32768: 0.25}),
        (parse_gpu, "80GB", 80 * GIB),
        (parse_gpu, "NVIDIA H100 80GB", 81559 * 2**20),
        (parse_gpu, "A100-40GB", 40 * GIB),
        (parse_gpu, "NVIDIA H100 80GB HBM3", 81559 * 2**20),
        (parse_gpu, "NVIDIA A100-SXM4-80GB", 80 * GIB),
        (parse_gpu, "Tesla T4", 15 * GIB),
    ],
)
def test_as_people_type_them(parse, text, expected):
    assert parse(text) == expected


@pytest.mark.parametrize(
    ("parse", "text", "reason"),
    [
        (parse_bytes, "80", "needs a unit"),
        (parse_bytes, "1,5GB", "not a size"),
        (parse_bytes, "-1GB", "not a size"),
        (parse_bytes, "nan", "not a size"),
        (parse_bytes, "", "not a size"),
        (parse_bytes, "9" * 400 + "GB", "too large"),
        (parse_tokens, "32.768", "not a number of tokens"),
        (parse_tokens, "32.000", "not a number of tokens"),
        (parse_lengths, "2k:80%,32k:30%", "110%"),
        (parse_lengths, "2k:80%,32k", "no share"),
        (parse_lengths, "2k,32k", "2k:80%"),
        (parse_lengths, "0", "at least 1"),
        (parse_lengths, "1:1," * 1000 + "2:1", "at most 1,000"),
        (parse_gpu, "NVIDIA H100 NVL", "give its memory"),
        (parse_gpu, "a100", "a100-40gb, a100-80gb"),
    ],
)
def test_what_could_be_misread_is_refused(parse, text, reason):
    with pytest.raises(ValueError, match=reason):
        parse(text)


def test_formatting():
    assert [format_bytes(size) for size in (0, 100 * GIB, 80e9)] == ["0 B", "100 GiB", "74.51 GiB"]
