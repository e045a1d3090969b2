"""Repairs for Triton's interpreter, and the checks that a GPU would not make."""

import numpy as np
import torch
from triton.runtime import interpreter


def repair(patch):
    builder, executor = interpreter.InterpreterBuilder, interpreter.GridExecutor
    patch_tensor, load, store = (
        interpreter._patch_lang_tensor,
        builder.create_masked_load,
        builder.create_masked_store,
    )
    to_host = executor._init_args_hst
    extents = []

    def with_index(tensor, scope):
        # Triton 3.6 with NumPy 2.4 cannot loop to a bound that is known only at run time.
        patch_tensor(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    def note_extents(self, arguments, keywords):
        tensors = filter(torch.is_tensor, (*arguments, *keywords.values()))
        extents[:] = [
            (t.untyped_storage().data_ptr(), t.untyped_storage().nbytes()) for t in tensors
        ]
        return to_host(self, arguments, keywords)

    def check(pointers, mask):
        used = pointers.data[np.broadcast_to(mask.data, pointers.data.shape).astype(bool)]
        if used.size and not any(at <= used.min() and used.max() < at + n for at, n in extents):
            raise IndexError("a kernel reached outside its tensors")

    def checked_load(self, pointers, mask, other, *rest, **keywords):
        check(pointers, mask)
        kind = pointers.get_element_ty()
        if other is None and kind.is_floating():  # undefined on a GPU, so make it poisonous
            poison = np.full(pointers.data.shape, np.nan, interpreter._get_np_dtype(kind))
            other = interpreter.TensorHandle(poison, kind)
        return load(self, pointers, mask, other, *rest, **keywords)

    def checked_store(self, pointers, value, mask, *rest, **keywords):
        check(pointers, mask)
        return store(self, pointers, value, mask, *rest, **keywords)

    patch.setattr(interpreter, "_patch_lang_tensor", with_index)
    patch.setattr(executor, "_init_args_hst", note_extents)
    patch.setattr(builder, "create_masked_load", checked_load)
    patch.setattr(builder, "create_masked_store", checked_store)
