"""The one list of what conformance does not demand, each with its reason."""

import re

# Entries that do not agree with the CPU: name -> (dtype names, or "all", and the reason).
# One that starts to agree fails the run, so this list only shrinks.
KNOWN_GAPS = {}

# A result of these is a sum of terms that can be far larger than it, and its rounding follows the terms.
# So their relative bound is taken of the largest magnitude in the result.
CANCELLING = re.compile(
    r"__rmatmul__|matmul|mm|bmm|addbmm|addmm.*|addr|baddbmm|cov|matrix_exp|fft\.i?[hr]?fft[2n]?"
    r"|linalg\.(cond|householder_product|lstsq.*|multi_dot|pinv.*)"
    r"|_segment_reduce\..*|grid_sampler_2d|logcumsumexp"
    r"|ldexp"  # the gradient of a broadcast exponent
    r"|_batch_norm_with_update|_?native_(batch|layer)_norm.*|nn\.functional\.((batch|instance)_norm|normalize)"
    r"|nn\.functional\.(conv(_transpose)?[123]d|ctc_loss|embedding_bag|linear|linear_cross_entropy.*)"
    r"|.*attention.*"
)

# Rounding is magnified in these, on the CPU too. So a result may instead err against float64 by a multiple of
# the CPU's largest error: (names, dtypes of results, the multiple, the reason).
NARROW = "float16 bfloat16 float32 complex64"
ILL_CONDITIONED = [
    (
        r"nn\.functional\.scaled_dot_product_attention",
        "float16 bfloat16",
        10,
        "a fused backward pass reads the rounded output; for some inputs the CPU keeps float32 weights",
    ),
    (
        r"nn\.functional\.multi_head_attention_forward",
        "float32",
        32,
        "the samples' projections reach 1000, so a single score's rounding decides the error",
    ),
    ("pow|__rpow__", "complex64", 8, "both devices round exponent * log(base) before the exponential"),
    (r"linalg\.(cond|householder_product|lstsq.*|pinv\.hermitian)", NARROW, 4, "nearly singular matrices"),
    (
        r"logcumsumexp|.*scaled_dot_product.*|nn\.functional\.(ctc_loss|linear_cross_entropy.*)",
        NARROW,
        4,
        "a large, rounded number enters an exponent",
    ),
    (r"special\.i0e", NARROW, 4, "the gradient is a small difference of two rounded results"),
    (
        r"nn\.functional\.normalize",
        "bfloat16",
        4,
        "along a dim of one element, the gradient is only rounding",
    ),
    ("addcdiv", "float16 bfloat16", 4, "torch.compile splits it into steps, which round before they cancel"),
]

# Looser bounds for doubles: (names, dtypes of results, how many times the usual bound, the reason).
SLACK = [
    (
        r"linalg\.householder_product",
        "float64 complex128",
        8,
        "the gradient inverts nearly singular reflectors",
    ),
    (
        r"special\.(airy_ai|bessel_[jy][01])",
        "float64",
        3e7,
        "the CPU is up to 3e-6 from the true value (docs/accuracy.md)",
    ),
    (
        r"digamma|(special\.)?polygamma\..*",
        "float64",
        1e3,
        "the CPU's trigamma is up to 5e-10 from the true value (docs/accuracy.md)",
    ),
    ("logcumsumexp", "float64 complex128", 8, "a sample holds 10000, whose step of 2e-12 enters an exponent"),
]

# Results that cancel to rounding noise on both devices: (names, dtypes, the absolute error, the reason).
NOISE = [
    ("cov", "float32 complex64 bfloat16", 1e-4, "with two observations the weights' gradient is zero"),
    ("native_layer_norm", "float32", 1e-4, "the CPU leaves 3e-5 in a gradient that is exactly zero"),
    (
        "_?native_batch_norm.*|_batch_norm_with_update",
        "bfloat16",
        1e-3,
        "a batch of two has almost no gradient, and its saved statistics have 8 bits",
    ),
]

# PyTorch's own code for these leaves out= unwritten when one dim is transformed, on any device.
IGNORES_OUT = {"fft.ihfft2", "fft.ihfftn"}

# These exist only for CUDA.
OUT_OF_SCOPE = re.compile(r"jiterator.*|torch\.ops\.aten\._(flash|efficient)_attention.*|torch\._scaled_mm.*")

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


def cancels(entry):
    return bool(CANCELLING.fullmatch(entry.full_name))


def allowance(table, entry, dtype, otherwise):
    for names, dtypes, amount, _ in table:
        if re.fullmatch(names, entry.full_name) and str(dtype).removeprefix("torch.") in dtypes.split():
            return amount
    return otherwise


def slack(entry, dtype):
    return allowance(SLACK, entry, dtype, 1)


def noise(entry, dtype):
    return allowance(NOISE, entry, dtype, 0)


def times_cpu_error(entry, dtype):
    return allowance(ILL_CONDITIONED, entry, dtype, 0)
