"""The one list of what conformance does not demand, each with its reason."""

import re

# Entries that do not agree with the CPU: name -> (dtype names, or "all", and the reason).
# One that starts to agree fails the run, so this list only shrinks.
KNOWN_GAPS = {}

# Looser bounds: name -> (dtypes of results, how many times the usual bound, and the reason).
SLACK = {
    "linalg.householder_product": (
        "float32 float64 complex64 complex128",
        50,
        "the gradient inverts nearly singular reflectors; the CPU's own float32 one is off by 9e-6",
    ),
    **dict.fromkeys(
        ["linalg.lstsq", "linalg.lstsq.grad_oriented"],
        ("float32 complex64", 8, "the gradient's rounding grows with the square of the condition number"),
    ),
    **dict.fromkeys(
        [f"special.{name}" for name in ("airy_ai", "bessel_j0", "bessel_j1", "bessel_y0", "bessel_y1")],
        ("float64", 3e7, "the CPU is up to 3e-6 from the true value (docs/accuracy.md)"),
    ),
    **dict.fromkeys(
        [
            "digamma",
            *(f"polygamma.polygamma_n_{n}" for n in range(5)),
            "special.polygamma.special_polygamma_n_0",
        ],
        ("float64", 1e3, "the CPU's trigamma is up to 5e-10 from the true value (docs/accuracy.md)"),
    ),
    **dict.fromkeys(
        ["pow", "__rpow__"],
        ("complex64", 8, "the CPU's own rounding of exponent * log(base) exceeds the bound"),
    ),
    "nn.functional.ctc_loss": (
        "float32",
        4,
        "on both devices, log probabilities near -150 round by 1e-5 at each step",
    ),
    "logcumsumexp": (
        "complex64",
        1e3,
        "a sample holds 10000, where float32's step of 1e-3 enters an exponent",
    ),
    "nn.functional.linear_cross_entropy.chunked_none": (
        "float16",
        4,
        "PyTorch's gradient rounds at several steps",
    ),
    **dict.fromkeys(
        ["linalg.cond", "linalg.pinv.hermitian"],
        ("float32 complex64", 8, "an inverse magnifies rounding by the condition number"),
    ),
    **dict.fromkeys(
        [
            "nn.functional.scaled_dot_product_attention",
            "torch.ops.aten._scaled_dot_product_flash_attention_for_cpu",
        ],
        ("float32", 4, "the samples' scores reach 100, whose float32 step of 8e-6 enters an exponent"),
    ),
    "special.i0e": (
        "float16 bfloat16",
        16,
        "the CPU misrounds some results, and the gradient is a small difference",
    ),
}

# Results that cancel to rounding noise on both devices: name -> (dtypes, the absolute error, and the reason).
NOISE = {
    "cov": ("float32 complex64 bfloat16", 1e-4, "with two observations the weights' gradient is zero"),
    "native_layer_norm": ("float32", 1e-4, "the CPU leaves 3e-5 in a gradient that is exactly zero"),
    **dict.fromkeys(
        ["native_batch_norm", "_native_batch_norm_legit", "_batch_norm_with_update"],
        ("bfloat16", 1e-3, "a batch of two has almost no gradient, and its saved statistics have 8 bits"),
    ),
}

# Sparse operators, and those that exist only for CUDA.
OUT_OF_SCOPE = re.compile(
    r".*sparse.*|jiterator.*|torch\.ops\.aten\._(flash|efficient)_attention.*|torch\._scaled_mm.*"
)

# Uninitialised or random results, of which only shape and dtype can be compared.
ARBITRARY = re.compile(
    r"(new_)?empty.*|rand.*|bernoulli|multinomial|normal|uniform|cauchy|exponential|geometric|log_normal"
    r"|(svd|pca)_lowrank|nn\.functional\.(.*dropout.*|rrelu|fractional_max_pool.*)"
)


def is_out_of_scope(name):
    return bool(OUT_OF_SCOPE.fullmatch(name))


def drops_attention_weights(entry, case):
    if entry.name == "nn.functional.multi_head_attention_forward":
        return case.args[9] > 0
    return entry.name == "nn.functional.scaled_dot_product_attention" and case.kwargs.get("dropout_p", 0) > 0


def has_arbitrary_values(entry):
    return bool(ARBITRARY.fullmatch(entry.name)) and entry.variant_test_name != "without_train"


def is_known(name, dtype_name):
    dtypes, _ = KNOWN_GAPS.get(name, ("", ""))
    return dtypes == "all" or dtype_name in dtypes.split()


def allowance(table, entry, dtype, otherwise):
    dtypes, amount, _ = table.get(entry.full_name, ("", otherwise, ""))
    return amount if str(dtype).removeprefix("torch.") in dtypes.split() else otherwise


def slack(entry, dtype):
    return allowance(SLACK, entry, dtype, 1)


def noise(entry, dtype):
    return allowance(NOISE, entry, dtype, 0)
