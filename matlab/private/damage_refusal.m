function refusal = damage_refusal()
%DAMAGE_REFUSAL The refusal (see MAKE_ENTRIES) for an array of an .npz whose bytes have changed.
    refusal = {'damaged_tensor', 'is damaged (it fails the checksum of the zip)', ...
               'Copy the file again. The other tensors can be read by name.'};
end
