"""What `record --trigger` can watch for."""

from typing import Literal

TriggerKind = Literal["nan", "fault"]
# In the order of the bits of the recorder's `enum Trigger`.
TRIGGER_KINDS: tuple[TriggerKind, ...] = "nan", "fault"
# In the kernel with which PyTorch's GradScaler tests gradients, to skip the step if they overflow.
LOSS_SCALER_KERNEL = "non_finite_check_and_unscale"
