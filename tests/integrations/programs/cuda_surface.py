"""Under redirection, uses each public name of torch.cuda, torch.mps, torch.amp and the storage classes.

A name that is in no list fails. A listed name may be absent, as versions of PyTorch differ.
"""

import contextlib
import importlib
import inspect
import io
import pkgutil
import warnings

import pytest
import torch

warnings.simplefilter("ignore")
DEVICE = torch.device("cuda", 0)
STREAM = torch.cuda.Stream()
STATE = torch.cuda.get_rng_state()


def words(text):
    return set(text.split())


def listed(names, *arguments):
    return dict.fromkeys(words(names), arguments)


# The arguments that each is called with.
WORKING = {
    **listed(
        """Event Stream current_device current_stream default_stream device_count empty_cache get_arch_list
        get_allocator_backend get_device_capability get_gencode_flags get_rng_state get_rng_state_all init
        initial_seed ipc_collect is_available is_bf16_supported is_current_stream_capturing is_initialized
        is_tf32_supported seed seed_all synchronize current_allocated_memory driver_allocated_memory
        recommended_max_memory get_core_count get_name is_built is_mpp_available is_macos13_or_newer
        GradScaler amp_definitely_not_available range_pop start stop profile is_metal_capture_enabled
        is_capturing_metal is_enabled tuning_is_enabled record_untuned_is_enabled wildcard_fallback_is_enabled
        is_localization_supported cudart memory_snapshot"""
    ),
    **listed(
        """device set_device device_memory_used get_device_name get_device_properties max_memory_allocated
        get_per_process_memory_fraction max_memory_cached max_memory_reserved mem_get_info memory_allocated
        memory_cached memory_reserved memory_stats memory_stats_as_nested_dict memory_summary
        reset_accumulated_memory_stats reset_max_memory_allocated reset_max_memory_cached
        reset_peak_memory_stats""",
        DEVICE,
    ),
    **listed("manual_seed manual_seed_all range_end", 0),
    **listed("stream set_stream StreamContext", torch.cuda.default_stream()),
    **listed("range range_push range_start mark", "step"),
    **listed("autocast is_autocast_available", "cuda"),
    **listed("can_device_access_peer", 0, 0),
    **listed("is_macos_or_newer", 14, 0),
    **listed("device_of", torch.ones(1).cuda()),
    **listed("set_per_process_memory_fraction", 1.0),
    **listed("set_rng_state", STATE),
    **listed("set_rng_state_all", [STATE]),
}
DTYPES = words("BFloat16 Bool Byte Char ComplexDouble ComplexFloat Double Float Half Int Long Short")
LEGACY = {f"{dtype}{kind}" for dtype in DTYPES for kind in ("Tensor", "Storage")}
USED_BELOW = {"custom_fwd", "custom_bwd", "default_generators", "graph", "make_graphed_callables"}
NEED_NO_DEVICE = words(
    """CudaError DeferredCudaCallError OutOfMemoryError AcceleratorError cudaStatus has_half has_magma
    OptState autocast_decorator"""
)
REFUSED = words(
    """export_dot export_graph_data
    register_graph_capture_start_hook register_graph_capture_end_hook register_graph_instantiate_hook
    register_graph_replay_start_hook register_graph_replay_end_hook register_graph_destroy_hook
    clear_kernel_annotations dump_kernel_py_stacks get_kernel_annotations get_kernel_py_stacks mark_kernels
    check_error current_blas_handle current_solver_handle ExternalStream get_stream_from_external
    execute_on_streams GreenContext SMPartition get_num_locality_domains compile_shader load_metallib
    metal_capture utilization memory_usage temperature power_draw clock_rate list_gpu_processes MemPool
    HostMemPool use_mem_pool CUDAPluggableAllocator LocalizedAllocator change_current_allocator
    caching_allocator_alloc caching_allocator_delete caching_allocator_enable
    caching_allocator_disabled host_memory_stats host_memory_stats_as_nested_dict
    reset_accumulated_host_memory_stats reset_peak_host_memory_stats broadcast broadcast_coalesced
    reduce_add reduce_add_coalesced scatter gather all_reduce reduce all_gather reduce_scatter version
    unique_id init_rank gds_register_buffer gds_deregister_buffer GdsFile enable tuning_enable
    record_untuned_enable wildcard_fallback_enable set_max_tuning_duration get_max_tuning_duration
    set_max_tuning_iterations get_max_tuning_iterations set_cublaslt_requested_algo_count
    get_cublaslt_requested_algo_count dynamic_dims_mask set_filename get_filename get_results get_validators
    read_file tune_gemm_in_file mgpu_tune_gemm_in_file set_rotating_buffer_size get_rotating_buffer_size
    set_numerical_check_tolerances"""
)
WORKING |= {"set_sync_debug_mode": (0,), "get_sync_debug_mode": (), "CUDAGraph": (), "graph_pool_handle": ()}

STORAGE_CASTS = words(
    """bfloat16 bool byte char complex_double complex_float double float half int long short float8_e4m3fn
    float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz"""
)
STORAGE_METHODS = {
    **listed("clone cpu cuda data_ptr element_size get_device is_pinned is_shared mps nbytes new"),
    **listed("pickle_storage_type resizable share_memory_ size tolist type untyped"),
    **listed("fill_ resize_", 8),
    **listed("byteswap", torch.int16),
}
STORAGE_VALUES = {"device", "filename", "is_cuda", "is_hpu", "is_sparse", "is_sparse_csr", "is_vk"}
STORAGE_FOR_OTHER_DEVICES = {"from_buffer", "from_file", "hpu", "pin_memory", "vk"}


def modules():
    yield torch.backends.mps
    for package in (torch.cuda, torch.mps, torch.amp):
        yield package
        for child in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if "._" not in child.name:
                yield importlib.import_module(child.name)


def public_names(module):
    own = {name for name, it in vars(module).items() if getattr(it, "__module__", None) == module.__name__}
    names = {name for name in own | set(getattr(module, "__all__", ())) if not name.startswith("_")}
    return {name for name in names & vars(module).keys() if not inspect.ismodule(getattr(module, name))}


def use(module, name):
    value = getattr(module, name)
    if name in REFUSED or module is torch.cuda.sparse:
        with pytest.raises(NotImplementedError, match=f"{name} is not available under torch-vk: "):
            value()
    elif name in LEGACY:
        made = value(2)
        assert made.device.type == "vk" and made.is_cuda and isinstance(made, value)
    elif name in WORKING:
        result = value() if module.__name__.startswith("torch.cuda.amp") else value(*WORKING[name])
        if isinstance(result, contextlib.AbstractContextManager):
            with result:
                pass
    else:
        assert name in USED_BELOW | NEED_NO_DEVICE, "it is in no list"


def use_on_storage(storage, name):
    if name in STORAGE_CASTS:
        assert getattr(storage, name)().device.type == "vk"
    elif name in STORAGE_METHODS:
        getattr(storage, name)(*STORAGE_METHODS[name])
    elif name == "to":
        assert storage.cpu().to(device="cuda").device.type == "vk"
    elif name == "copy_":
        assert storage.copy_(storage.cpu().fill_(3)).cpu().cuda(0).tolist() == [3] * 8
    elif name in STORAGE_VALUES:
        getattr(storage, name)
    else:
        assert name in STORAGE_FOR_OTHER_DEVICES, "it is in no list"


def every_name():
    uses = [(module.__name__, use, module, name) for module in modules() for name in public_names(module)]
    for kind, options in ((torch.UntypedStorage, {}), (torch.TypedStorage, {"dtype": torch.uint8})):
        for name in dir(kind):
            if not name.startswith("_"):
                uses.append((kind.__name__, use_on_storage, kind(8, device="cuda", **options), name))
    failures = []
    for owner, function, subject, name in uses:
        try:
            function(subject, name)
        except (Exception, pytest.fail.Exception) as error:
            failures.append(f"{owner}.{name}: {error!r}")
    assert not failures, "\n".join(failures)


def small_gradients_survive(scaler):
    weight = torch.ones(2, 2, device="cuda", requires_grad=True)
    with torch.cuda.amp.autocast():
        output = weight @ weight
    scaler.scale(output.float().sum() * 2.0**-27).backward()
    assert (weight.grad * 2.0**27 / scaler.get_scale()).tolist() == [[4, 4], [4, 4]]


def autocast_without_a_name():
    class InFloat32(torch.autograd.Function):
        @staticmethod
        @torch.cuda.amp.custom_fwd(cast_inputs=torch.float32)
        def forward(context, x):
            return x @ x

        @staticmethod
        @torch.amp.custom_bwd(device_type="cuda")
        def backward(context, gradient):
            return gradient

    x = torch.ones(2, 2, device="cuda", dtype=torch.bfloat16)
    with torch.autocast("cuda", torch.bfloat16):
        assert torch.is_autocast_enabled() and torch.get_autocast_gpu_dtype() == torch.bfloat16
        assert InFloat32.apply(x).dtype == torch.float32
        with torch.autocast("cuda", torch.float32):
            assert (x @ x.float()).dtype == torch.float32
        torch.set_autocast_enabled(False)
        assert (x.float() @ x.float()).dtype == torch.float32
    assert not torch.is_autocast_enabled()


def devices_in_other_places():
    properties = torch.cuda.get_device_properties(DEVICE)
    assert properties.multi_processor_count > 0 and properties.warp_size > 0
    known = {name for name in dir(torch.cuda._CudaDeviceProperties) if not name.startswith("_")}
    assert known <= vars(properties).keys()
    assert torch.as_tensor([1], dtype=torch.int32, device="cuda").type() == "torch.cuda.IntTensor"
    assert torch.ones(1).pin_memory("cuda").is_pinned("cuda")
    assert torch.accelerator.memory_allocated(DEVICE) == torch.cuda.memory_allocated()
    assert not torch.cuda.nccl.is_available([torch.ones(1).cuda()])
    assert torch.ones(1).to(0).is_vk and torch.ones(1, device=0).is_vk
    assert torch.cuda.default_generators[0].device.type == "vk"
    with torch.random.fork_rng([DEVICE]), torch.autograd.profiler.emit_nvtx():
        pass
    saved = io.BytesIO()
    torch.save(torch.ones(1), saved)
    assert torch.load(io.BytesIO(saved.getvalue()), map_location=lambda storage, _: storage.cuda(0)).is_vk
    saved = io.BytesIO()  # 2.16 has no public names for TorchScript
    torch.jit._serialization.save(torch.jit._trace.trace(torch.nn.Linear(2, 2), torch.ones(2)), saved)
    for location in ("cuda", DEVICE, "mps"):
        assert torch.jit._serialization.load(io.BytesIO(saved.getvalue()), map_location=location).weight.is_vk


def graphs():
    x, graph = torch.ones(2, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, torch.cuda.graph_pool_handle(), STREAM):
        assert torch.cuda.is_current_stream_capturing()
        x.mul_(3)
    graph.replay()
    assert torch.cuda.make_graphed_callables(torch.neg, (x.clone().requires_grad_(),))(x).tolist() == [-3, -3]


every_name()
graphs()
small_gradients_survive(torch.amp.GradScaler())
small_gradients_survive(torch.GradScaler(init_scale=2.0**15))
small_gradients_survive(torch.cuda.amp.GradScaler())
autocast_without_a_name()
devices_in_other_places()
