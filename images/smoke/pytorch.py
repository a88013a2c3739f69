import torch


def run(architecture):
    product = torch.ones(8, 8) @ torch.ones(8, 8)
    assert product.sum().item() == 512
    if architecture:
        from cuda.bindings import driver
        from cupti import cupti

        assert driver.CUipcMemHandle and cupti.ActivityKind.CONCURRENT_KERNEL
        assert f"sm_{architecture.rstrip('a')}" in torch._C._cuda_getArchFlags()
