"""The tests of PyTorch's that may fail on "vk", by reason. Each name is a pattern for file::class::test."""

from fnmatch import fnmatchcase

# They raise the right error in other words.
WORDING = """
*::test_linear_mixed_dtype *::test_mm_mixed_dtype *::test_mm_empty_inputs_mixed_dtype_errors
*::test_embedding_bag_dimension_errors *::test_adaptive_pooling_empty_output_size *::test_pooling_zero_stride
*::test_boolean_assignment_value_mismatch *::test_dot_invalid_args *::test_vdot_invalid_args
*::test_linalg_lu_cpu_errors *::test_mode_wrong_device *::test_mode_wrong_dtype *::test_unsafe_flag
test_shape_ops::*::test_nonzero test_unary_ufuncs::*::test_nonzero_static test_torch::*::test_index_fill
test_torch::*::test_masked_select *::test_sparse_matmul *::TestSparseCSR::test_addmm_errors
*::test_addmm_sizes_all_sparse_csr *::test_csr_to_block_csr_errors *::TestSparseCSR::test_mm_errors
*::test_sampled_addmm_errors *::test_sparse_add_errors *::test_sparse_spdiags
"""

TOO_SLOW = """
*::test_Conv2d_large_workspace test_linalg::*::test_baddbmm *::test_lobpcg_ortho *::test_pca_lowrank
*::test_svd_lowrank *::test_reduction_vectorize_along_input_corner
"""

FAILING = {
    "assumes the CPU: it leaves an operand there": """
        *::test_conv_thnn_nhwc *::test_activations_bfloat16_half_cpu *::test_transformerencoderlayer_fast_path
        test_reductions::*::test_histogram *::test_gather_expanded_index *::test_scatter_expanded_index
        *::test_stable_sort_against_numpy *::test_sparse_mm_reduce *::test_sparse_mm_reduce_sum
        *::TestBufferProtocol::test_shared_buffer *::test_disable_fastpath
        *::test_numpy_array_binary_ufunc_promotion""",
    "assumes the CPU: it expects results there, or host memory to be aliased": """
        *::TestFFTDocExamples::* *::test_alias_from_buffer *::test_alias_from_numpy *::test_copy_from_buffer
        *::test_copy_from_numpy *::TestSparse::test_factory_copy *::test_sparse_compressed_constructor
        *::test_grad_scaling_state_dict *::test_tensor_storage_type""",
    "assumes the CPU: it compares printed text, which names the device": """
        *::test_print_coalesced *::test_print_uncoalesced *::TestSparseCompressed::test_print""",
    "assumes the CPU: it reads tensors in forked workers": "*::TestSparseAny::test_dataloader",
    "assumes the CPU's order of summation": "*::test_gather_backward_deterministic_path",
    "assumes the CPU's fault, which gives alpha to the first term of add(csr, dense)": """
        *::TestSparseCSR::test_add""",
    "assumes that only the CPU and CUDA have the fast path, which gives NaN for a row without keys": """
        *::TestNNDeviceType::test_transformerencoderlayer""",
    "assumes CUDA's own functions, or its answer to a division by zero": """
        *::test_functionalize_rng_wrappers *::test_philox_rand *::test_scaled_dot_product_efficient_attention
        *::test_cublas_config_nondeterministic_alert *::test_grad_scaler_deprecated_warning
        *::test_floor_divide_zero *::test_fmod_remainder_by_zero_integral""",
    "assumes that the CPU or CUDA refuses or warns of what works here": """
        *::test_linalg_lstsq_input_checks *::test_nansum_complex *::test_bucketization
        *::test_nondeterministic_alert_MaxUnpool?d *::test_nondeterministic_alert_put
        *::test_dispatch_fails_no_backend""",
    "wording of a warning": "*::test_fftfreq_out *::TestTensorCreation::test_arange",
    "documented limit: no strided nested tensors": """
        *::test_autograd_composite_implicit_and_dispatch_registration *::test_per_dispatch_key_input_saving
        *::test_autograd_multiple_dispatch_registrations *::test_TransformerEncoderLayer_empty
        *::test_fused_sdp_choice_cpu *::test_with_nested_tensor_input""",
    "documented limit: no quantized tensors": """
        *::test_nondeterministic_resize_quantized *::TestOldViewOps::test_flatten *::test_ravel""",
    "documented limit: 64 dimensions": "*::test_dim_ndim_limit *::test_dim_reduction_less_than_64",
    "documented limit: the order of eigenvalues, and of rows with NaN": """
        *::test_eig_numpy *::test_eigvals_numpy *::test_eig_compare_backends *::test_eigvals_compare_backends
        *::test_unique_dim""",
    "documented limit: half precision accumulates more accurately": "*::test_index_put_large_indices",
    "needs over 2 GiB": """
        *::test_avg_pool2d_nhwc *::test_index_put_accumulate_large_tensor *::test_argminmax_large_axis
        *::test_index_add_large_inputs *::test_cudnn_rnn""",
}


def allowed_verdicts(name):
    lists = {"wording": WORDING, "slow": TOO_SLOW, "fail": " ".join(FAILING.values())}
    return [kind for kind, names in lists.items() if any(fnmatchcase(name, it) for it in names.split())]
