function text = feature_map_text(weight)
%FEATURE_MAP_TEXT The feature_map of a WEIGHT from DESCRIBE_WEIGHTS, with ? for an unknown size.
    text = regexprep(shape_text(weight.feature_map), '(^|x)0', '$1?');
end
