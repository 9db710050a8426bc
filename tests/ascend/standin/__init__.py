"""A stand-in for CANN, under which the real torch_npu runs with no device.

Host memory is the device, and torch's CPU kernels compute. All of torch_npu is real: its patches, dispatch, task queue,
formats, fallback, error texts and exit. CANN's arithmetic, layouts and refusals are not.

`build.py` sets it up. These variables steer it:

    STANDIN_CHIP=Ascend310P3                 the chip, instead of an Ascend910B3
    STANDIN_ERRORS=Tanh:refuse,Sqrt:launch   kernels that fail, each in one of the ways in `launch.ERRORS`
"""
