"""Everything private that this backend takes from torch. Importing it checks that each exists.

What belongs to a library that this build of torch lacks is None, and `open_device` refuses the devices that need it.
"""

from typing import Any

import torch

from tazza.backends.internals import find_internal

# The releases that the tests have passed with. A later one is accepted as long as it has all that follows.
SUPPORTED = "torch>=2.11,<2.15"

_HAS_ONEDNN = torch.backends.mkldnn.is_available()
_HAS_PACKED_MKL = _HAS_ONEDNN and torch.backends.mkl.is_available()
_HAS_CUDA = torch.backends.cuda.is_built()


def _find(name: str, is_built: bool = True) -> Any:
    return find_internal(f"torch:{name}", SUPPORTED) if is_built else None


# Updates of many tensors in one call.
foreach_add = _find("_foreach_add")
foreach_add_ = _find("_foreach_add_")
foreach_addcdiv_ = _find("_foreach_addcdiv_")
foreach_addcmul_ = _find("_foreach_addcmul_")
foreach_copy_ = _find("_foreach_copy_")
foreach_div = _find("_foreach_div")
foreach_div_ = _find("_foreach_div_")
foreach_mul = _find("_foreach_mul")
foreach_mul_ = _find("_foreach_mul_")
foreach_sqrt = _find("_foreach_sqrt")
foreach_sqrt_ = _find("_foreach_sqrt_")
fused_adam_ = _find("_fused_adam_")
fused_adamw_ = _find("_fused_adamw_")
fused_sgd_ = _find("_fused_sgd_")

softmax_backward_data = _find("_softmax_backward_data")

# The kernels behind `scaled_dot_product_attention`, which give and take what the backward pass needs.
flash_attention = _find("ops.aten._scaled_dot_product_flash_attention_for_cpu")
flash_attention_backward = _find("ops.aten._scaled_dot_product_flash_attention_for_cpu_backward")
efficient_attention = _find("ops.aten._scaled_dot_product_efficient_attention")
efficient_attention_backward = _find("ops.aten._scaled_dot_product_efficient_attention_backward")

# oneDNN's and MKL's products, with weights in their own layouts.
convolution_pointwise = _find("ops.mkldnn._convolution_pointwise", _HAS_ONEDNN)
convolution_pointwise_binary = _find("ops.mkldnn._convolution_pointwise.binary", _HAS_ONEDNN)
is_mkldnn_bf16_supported = _find("ops.mkldnn._is_mkldnn_bf16_supported", _HAS_ONEDNN)
linear_pointwise = _find("ops.mkldnn._linear_pointwise", _HAS_ONEDNN)
reorder_convolution_weight = _find("ops.mkldnn._reorder_convolution_weight", _HAS_ONEDNN)
reorder_linear_weight = _find("ops.mkldnn._reorder_linear_weight", _HAS_ONEDNN)
reorder_mkldnn_rnn_layer_weight = _find("ops.mkldnn._reorder_mkldnn_rnn_layer_weight", _HAS_ONEDNN)
mkl_linear = _find("ops.mkl._mkl_linear", _HAS_PACKED_MKL)
mkl_reorder_linear_weight = _find("ops.mkl._mkl_reorder_linear_weight", _HAS_PACKED_MKL)

# Every build declares cuDNN's operators.
cudnn_rnn = _find("_cudnn_rnn")
cudnn_rnn_backward = _find("ops.aten._cudnn_rnn_backward")
cudnn_rnn_flatten_weight = _find("_cudnn_rnn_flatten_weight")
clear_cublas_workspaces = _find("_C._cuda_clearCublasWorkspaces", _HAS_CUDA)
end_allocate_to_pool = _find("_C._cuda_endAllocateToPool", _HAS_CUDA)
release_pool = _find("_C._cuda_releasePool", _HAS_CUDA)

has_dispatch_kernel = _find("_C._dispatch_has_kernel_for_dispatch_key")


def require_operator(name: str) -> None:
    """Check that ATen has an operator, or `operator.overload`. Torch would accept a rule for any name."""
    _find(f"ops.aten.{name}")
