function labels = label_table()
%LABEL_TABLE The labels of SPEC.md section 10.
%   LABELS = LABEL_TABLE() is a cell with a row {label, kinds, is_sturdy} for each. KINDS are the
%   codes of the kinds that it may be on. A sturdy label stays true when the node's content or size
%   changes. Any other label may promise something of its parts, as 'sparse' does of their sizes.
    persistent cached
    if isempty(cached)
        kinds = node_kinds();
        cached = {
            'list',             kinds.tensor,                          true
            'tuple',            [kinds.list, kinds.tensor],            true
            'set',              [kinds.list, kinds.tensor],            true
            'frozenset',        [kinds.list, kinds.tensor],            true
            'bytes',            kinds.tensor,                          true
            'bytearray',        [kinds.bytes, kinds.tensor],           true
            'str',              kinds.bytes,                           false
            'path',             [kinds.text, kinds.bytes],             true
            'OrderedDict',      kinds.dict,                            true
            'Counter',          kinds.dict,                            true
            'deque',            kinds.list,                            false
            'range',            kinds.dict,                            false
            'BytesIO',          kinds.dict,                            false
            'datetime',         kinds.text,                            false
            'timedelta',        kinds.dict,                            false
            'random',           kinds.dict,                            false
            'object',           kinds.dict,                            true
            'instance',         [kinds.none:kinds.bytes, kinds.list],  false
            'class',            kinds.text,                            false
            'omegaconf',        [kinds.list, kinds.dict],              true
            'char',             kinds.tensor,                          true
            'sparse',           kinds.dict,                            false
            'numpy',            [kinds.bool:kinds.tensor, kinds.cell], false
            'numpy.dtype',      kinds.text,                            true
            'numpy.masked',     kinds.dict,                            false
            'numpy.structured', kinds.dict,                            false
            'numpy.random',     kinds.dict,                            false
            'torch',            kinds.tensor,                          true
            'torch.Size',       kinds.list,                            true
            'torch.dtype',      kinds.text,                            true
            'torch.device',     kinds.text,                            true
            'torch.Generator',  kinds.dict,                            false
            'torch.quantized',  kinds.dict,                            false
            'torch.subclass',   kinds.dict,                            true
            'jax.key',          kinds.tensor,                          false
            'matlab.Map',       kinds.dict,                            true
            'matlab.string',    kinds.cell,                            false
            'matlab.complex',   kinds.dict,                            false
        };
    end
    labels = cached;
end
