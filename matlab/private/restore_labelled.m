function [value, conversion] = restore_labelled(value, tree, node, file)
%RESTORE_LABELLED Apply a node's label to its plain value.
%   [VALUE, CONVERSION] = RESTORE_LABELLED(VALUE, TREE, NODE, FILE) takes a TREE from READ_TREE.
%   CONVERSION is as in RESTORE_NODE, or ''. Most labels name a Python type, and change nothing.
    label = tree.label_text{node};
    labels = label_table();
    is_label = strcmp(labels(:, 1), label);
    conversion = '';
    if ~any(is_label)
        conversion = 'gave plain values for a type that only a later version of tensorpack knows';
        return
    end
    require = @(fits) refuse_tree(~fits, file, ['does not fit its label ' quoted(label)], node);
    require(any(tree.kind(node) == labels{is_label, 2}));

    kinds = node_kinds();
    is_tensor = tree.kind(node) == kinds.tensor;
    if is_tensor && is_run_label(label)
        require(iscolumn(value) && any(strcmp(class(value), {'logical', 'int64', 'double'})));
        value = reshape(num2cell(value), 1, []);
    elseif is_tensor && any(strcmp(label, {'bytes', 'bytearray'}))
        require(iscolumn(value) && isa(value, 'uint8'));
        value = value.';
    elseif strcmp(label, 'numpy') && isnumeric(value) && tree.kind(node) < kinds.text
        value = restore_numpy_scalar(value, numpy_scalar_type(tree, node), require);
    elseif strcmp(label, 'char')
        [value, conversion] = restore_chars(value, require);
    elseif strcmp(label, 'sparse')
        [value, conversion] = restore_sparse(value, require);
    elseif strcmp(label, 'matlab.string')
        value = restore_strings(value, tree.kind(children_of(tree, node)), require);
    elseif strcmp(label, 'matlab.complex')
        [value, conversion] = restore_complex_integers(value, isfield(tree, 'number_class'), ...
                                                       require);
    end
end

function value = restore_numpy_scalar(plain, type, require)
% The number in the class that tpk_read gives to its type.
    value = plain;
    if isempty(type)
        return
    end
    require(isscalar(plain) && ~strcmp(type.kind, 'bool'));
    [parts, is_exact] = convert_class([real(plain), imag(plain)], type.class);
    require(is_exact && (isreal(plain) || strcmp(type.kind, 'complex')));
    if strcmp(type.kind, 'complex')
        value = complex(parts(1), parts(2));
    else
        value = parts(1);
    end
end

function [value, conversion] = restore_chars(units, require)
% MATLAB's chars are UTF-16 and Octave's are UTF-8. Outside ASCII, a matrix of one does not have the
% size of a matrix of the other.
    require(isa(units, 'uint8') || isa(units, 'uint16'));
    value = units;
    conversion = '';
    if isa(units, char_unit_class()) || all(units(:) < 128)
        value = char(units);
    else
        conversion = 'gave the codes of a char array, since chars have another encoding here';
    end
end

function value = restore_strings(texts, item_kinds, require)
% A string array. Without that class, the cell stays, with [] for a missing string.
    kinds = node_kinds();
    is_missing = item_kinds == kinds.none;
    require(all(is_missing | item_kinds == kinds.text));
    value = texts;
    if has_string_class()
        texts(is_missing) = {''};
        value = string(texts);
        if any(is_missing)
            value(is_missing) = string(NaN);  % This is the missing string, in R2016b too.
        end
    end
end

function [value, conversion] = restore_complex_integers(parts, has_class_option, require)
% Octave has no complex integers, so there the struct of the two parts stays.
    require(isstruct(parts) && all(isfield(parts, {'real', 'imag'})));
    require(isnumeric(parts.real) && isreal(parts.real) && isreal(parts.imag) && ...
            (isinteger(parts.real) || has_class_option) && isa(parts.imag, class(parts.real)) && ...
            isequal(size(parts.real), size(parts.imag)));
    value = complex(parts.real, parts.imag);
    conversion = '';
    if ~isa(value, class(parts.real))
        value = parts;
        conversion = 'gave complex integers as a struct of real and imag';
    end
end
