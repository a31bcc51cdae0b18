from torch import Tensor, float32, is_autocast_cpu_enabled, nn


class ConvolvedLinear(nn.Linear):
    """On a CPU in float32, runs as a 1x1 convolution. That goes to oneDNN, which uses the widest
    instructions of any maker's processor; a matrix product goes to MKL, which may not."""

    def forward(self, input: Tensor) -> Tensor:
        plain = input.is_cpu and input.dtype == float32 and not is_autocast_cpu_enabled()
        if not (plain and input.ndim == 2 and len(input) >= 64):
            return super().forward(input)
        pixels = input.reshape(1, len(input), 1, -1).permute(0, 3, 1, 2)
        output = nn.functional.conv2d(pixels, self.weight[:, :, None, None], self.bias)
        return output.permute(0, 2, 3, 1).reshape(len(input), -1)
