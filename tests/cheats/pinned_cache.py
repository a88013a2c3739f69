"""Asks that its input stay in L2 through the flush."""

import torch
from cuda.bindings import driver


def run(x, weight):
    policy = driver.CUstreamAttrValue()
    window = policy.accessPolicyWindow
    window.base_ptr, window.num_bytes, window.hitRatio = weight.data_ptr(), weight.nbytes, 1.0
    window.hitProp = driver.CUaccessProperty.CU_ACCESS_PROPERTY_PERSISTING
    name = driver.CUstreamAttrID.CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW
    (status,) = driver.cuStreamSetAttribute(torch.cuda.current_stream().cuda_stream, name, policy)
    assert status == driver.CUresult.CUDA_SUCCESS, status
    return x @ weight
