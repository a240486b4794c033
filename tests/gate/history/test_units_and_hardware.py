"""What names say of units, and which spellings name the same hardware."""

import pytest

from tazza_gate.history import hardware, units

BY_UNIT = {
    None: ["matmul", "string_ops", "compute_loss", "word_count", "test_a[fps]", "sort (large)", "variant_b", "resize"],
    ("seconds", 60): ["build_minutes", "time_mins_total_suite"],
    ("seconds", 1): [
        "load_s",
        "wall_time",
        "time_ops_add",
        "frame_s",
        "to_bytes_s",
        "read_lines_s",
        "copy_10_mb_s",
        "seconds_per_step",
        "step (s/it)",
    ],
    ("seconds", 1e-3): ["matmul_ms", "matmul_512_ms", "latencyMs", "latency_ms_p99", "ms_per_image", "throughput_ms"],
    ("tokens/s", 1): ["tokens_s", "tokens_sec"],
    ("seconds", 1e-6): ["parse_us", "parse_\N{MICRO SIGN}s", "parse-microseconds"],
    ("seconds", 1e-9): ["hash ns/op", "hash_ns"],
    ("bytes", 1e6): ["peak_mb", "Peak MB", "peak (MB)", "peak_mb_train"],
    ("bytes", 2**20): ["rss_mib", "rssMiB"],
    ("images/s", 1): ["images_per_second", "imagesPerSec", "Images/s", "train_images_per_s"],
    ("lines/s", 1): ["lines_sec", "lines_persec", "lines_per_core_per_second"],
    ("tok/s", 1): ["decode_tok_s"],
    ("mb/s", 1): ["copy_mb_per_second", "copy (MB/s)", "copy_mb_s"],
    ("requests/minute", 1): ["requests_per_minute"],
    ("fps", 1): ["fps", "render_FPS", "fps_mean"],
    (units.RATE, 1): [
        "throughput",
        "throughput_mb",
        "throughput_resnet",
        "memory_bandwidth",
        "fps_render",
        "frame_rate",
        "framerate",
    ],
    (units.AMOUNT, 1): ["peak_memory", "binary_size", "copy_10_mb", "allocs/op"],
    (None, 1): [
        "load_images_s",
        "accuracy",
        "top1_acc",
        "val_loss",
        "f1",
        "hit_rate",
        "errors_per_second",
        "render_60_fps",
        "speed",
    ],
}


@pytest.mark.parametrize(("unit", "names"), BY_UNIT.items(), ids=str)
def test_a_name_gives_its_unit(unit, names):
    assert {name: units.in_name(name) for name in names} == dict.fromkeys(names, unit)


def test_which_way_is_worse_follows_from_the_unit():
    for direction, names in {1: ["seconds", "ms", "MiB"], -1: ["it/s", "QPS"], 0: ["%", "objects", None]}.items():
        assert [units.direction(name) for name in names] == [direction] * len(names)


@pytest.mark.parametrize(
    ("key", "one", "same", "other"),
    [
        ("cpu", "Intel(R) Core(TM) i7-8700K CPU @ 3.70GHz", "intel  core i7 8700k", "Intel Core i7-8700"),
        ("cpu", "AMD EPYC 7763 64-Core Processor", "EPYC 7763", "AMD EPYC 7B13 64-Core Processor"),
        ("cpu", "Intel(R) Xeon(R) Processor @ 2.00GHz", "Intel Xeon CPU 2000 MHz", "Intel Xeon CPU @ 2.20GHz"),
        ("cpu", "Apple M1", "m1", "Apple M1 Pro"),
        ("cpu", "Intel", "INTEL", "AMD"),
        ("cpu", "85", "85.0", "850"),
        ("cpu_id", "family 6, model 85", "family 6.0, model 85.0", "family 6, model 106"),
        ("gpu", "NVIDIA GeForce RTX 4090", "RTX4090", "2 x NVIDIA GeForce RTX 4090"),
        ("ram", "25GB", "25273536512", "32GB"),
        ("ram", "16374000", "16,384 MB", "8 GB"),
        ("ram", "15.6Gi", "16", "16 MB"),
        ("ram", "1 TB", "1056000000", "1 GB"),
        ("cores", "8", "8.0 cores", "80"),
        ("architecture", "x86_64", "AMD64", "arm64"),
        ("machine", "Lab-Box", "lab_box.local", "lab-box-2"),
        ("system", "Linux 7.3", "linux 7.3.0-fc", "Linux 7.4"),
    ],
)
def test_spellings_of_the_same_hardware_are_equal_and_other_hardware_is_not(key, one, same, other):
    assert (hardware.same(key, one, same), hardware.same(key, same, one)) == (True, True)
    assert (hardware.same(key, one, other), hardware.same(key, other, one)) == (False, False)
