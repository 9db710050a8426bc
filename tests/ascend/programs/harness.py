"""A test in the style of torch_npu's own."""

import numpy as np
import torch
from torch_npu.testing.common_utils import create_common_tensor
from torch_npu.testing.testcase import TestCase, run_tests


class TestOps(TestCase):
    def test_exp(self):
        for npu_format in (0, 3):
            host, moved = create_common_tensor([np.float32, npu_format, (2, 3, 4, 5)], -1, 1)
            self.assertRtolEqual(host.exp().numpy(), moved.exp().cpu().numpy())

    def test_multinomial(self):
        _, weights = create_common_tensor([np.float32, 0, (5,)], 1, 2)
        self.assertEqual(torch.multinomial(weights, 5).sum().item(), 10)


run_tests()
