-- What the classes of nn, cudnn and nngraph mean by their fields.
--
-- `tensorpack pack` knows the same of a saved module, and the tests compare the two.

local floor = math.floor

local set_of = import('text').set_of
local starts_with = import('text').starts_with
local valid_text = import('text').valid_text
local format = import('format')
local class_of = import('views').class_of
local array_class = import('views').array_class
local view_of = import('views').view_of

-- Some classes, less any Spatial, Volumetric or Temporal, and the fields that are their scratch.
-- Each of these classes also works in fields that start with "_" or "grad".
local SCRATCH_TABLE = {
  {[[
    Convolution ConvolutionMM ConvolutionLocal ConvolutionMap DilatedConvolution
    FullConvolution FullConvolutionMap DepthWiseConvolution RowConvolution
  ]], 'finput fgradInput ones input_slice output_slice'},
  {'BatchNormalization InstanceNormalization',
    'buffer buffer2 centered std normalized save_mean save_std'},
  {[[
    MaxPooling DilatedMaxPooling AdaptiveMaxPooling FractionalMaxPooling DynamicKMaxPooling
    MaxUnpooling Max Min
  ]], 'indices'},
  {'Dropout RReLU WhiteNoise', 'noise'},
  {'Linear LinearNoBias LinearWeightNorm', 'addBuffer'},
  {[[
    Normalize CosineDistance DotProduct PartialLinear GramMatrix SubtractiveNormalization
    DivisiveNormalization
  ]], 'buffer buffer2 ones'},
  {[[
    ClassNLLCriterion MSECriterion AbsCriterion BCECriterion
  ]], 'output_tensor total_weight_tensor buffer'},
  {'DataParallelTable', 'flattenedParams inputGpu outputGpu'},
  {[[
    Add CAdd CMul Mul Cosine Euclidean WeightedEuclidean LookupTable LookupTableMaskZero
    MixtureTable PairwiseDistance PReLU Reshape SparseLinear Sum Mean WeightNorm CrossMapLRN
    AveragePooling ReLU Tanh Sigmoid SoftMax LogSoftMax GPU
  ]], ''},
}
local SCRATCH_FIELDS = {}
for _, row in ipairs(SCRATCH_TABLE) do
  for name in pairs(set_of(row[1])) do
    SCRATCH_FIELDS[name] = set_of(row[2])
  end
end
local SCRATCH_OF_EVERY_MODULE = set_of 'output gradInput gradWeight gradBias'
local GRAPH_FIELDS = set_of 'fg bg innode outnode forwardnodes backwardnodes'
-- These hold what can be computed again, and the class leaves them out when it is saved.
local UNSAVED_FIELDS = {
  ['cudnn.SpatialConvolution'] = set_of 'oSize scaleT',
  ['nn.WeightNorm'] = set_of 'weight gradWeight',
}
local ROLES = {
  weight = 'weight', bias = 'bias', running_mean = 'running_mean', running_var = 'running_var',
  running_std = 'running_inv_std', -- it holds 1 / sqrt(var + eps)
}
-- `axes` has the letter that ends the fields of each spatial axis, as in kH and kW.
local CONVOLUTIONS = {
  SpatialConvolution = {layer = 'conv', axes = 'HW', has_old_padding = true},
  SpatialConvolutionMM = {layer = 'conv', axes = 'HW', has_old_padding = true},
  SpatialDilatedConvolution = {layer = 'conv', axes = 'HW'},
  SpatialFullConvolution = {layer = 'conv_transpose', axes = 'HW'},
  VolumetricConvolution = {layer = 'conv', axes = 'THW'},
  VolumetricDilatedConvolution = {layer = 'conv', axes = 'THW'},
  VolumetricFullConvolution = {layer = 'conv_transpose', axes = 'THW', has_old_form = true},
}
local OTHER_LAYERS = {
  Linear = 'linear',
  LinearNoBias = 'linear',
  SparseLinear = 'linear',
  LookupTable = 'embedding',
  LookupTableMaskZero = 'embedding',
  BatchNormalization = 'batch_norm',
  SpatialBatchNormalization = 'batch_norm',
  VolumetricBatchNormalization = 'batch_norm',
  InstanceNormalization = 'instance_norm',
  PReLU = 'prelu',
}

local function is_module(object, class)
  return starts_with(class, 'nn.') or starts_with(class, 'cudnn.')
    or rawget(object, 'gradInput') ~= nil
    or rawget(object, 'gradWeight') ~= nil
    or rawget(object, 'modules') ~= nil
end

-- Whether a field holds a gradient, an activation or a working buffer. A name proves nothing in a
-- class that is not known: its `std` may be that of a data set.
local function is_scratch_field(module, class, field)
  local parameter = field:sub(5, 5):lower() .. field:sub(6)
  local is_gradient = starts_with(field, 'grad') and rawget(module, parameter) ~= nil
  if is_gradient or SCRATCH_OF_EVERY_MODULE[field] then
    return true
  end
  local name = class:match('[^.]*$')
  local input = name:match('^Spatial') or name:match('^Volumetric') or name:match('^Temporal')
  local own_fields = SCRATCH_FIELDS[name:sub(#(input or '') + 1)]
  return own_fields ~= nil
    and (own_fields[field] or starts_with(field, 'grad') or starts_with(field, '_'))
end

-- An old gModule has no `modules`. These are numbered as a later gModule numbers them.
local function modules_of_nodes(nodes)
  local modules = {}
  for _, node in ipairs(nodes) do
    if type(node) == 'table' and type(node.data) == 'table' then
      modules[#modules + 1] = node.data.module
    end
  end
  return modules
end

-- A module's fields, with its inner modules by position, and without a graph's wiring.
-- `wrapper_class` is the class of the module that holds it, if any does.
local function module_content(module, class, wrapper_class)
  local listed = rawget(module, 'modules')
  local has_list = type(listed) == 'table' and not class_of(listed)
  local nodes = rawget(module, 'forwardnodes')
  local is_graph = type(nodes) == 'table'
  local inner_modules = has_list and listed or {}
  if is_graph and next(inner_modules) == nil then
    inner_modules = modules_of_nodes(nodes)
  end
  local unsaved = UNSAVED_FIELDS[class] or {}
  local unsaved_by_wrapper = wrapper_class == 'nn.WeightNorm' and UNSAVED_FIELDS[wrapper_class]

  local content = {}
  for key, value in next, module do
    local is_hidden = (has_list and key == 'modules') or (is_graph and GRAPH_FIELDS[key])
    local is_unsaved = unsaved[key] or (unsaved_by_wrapper and unsaved_by_wrapper[key])
    if not is_hidden and not is_unsaved then
      content[#content + 1] = {key = key, value = value}
    end
  end
  for key, value in next, inner_modules do
    content[#content + 1] = {key = key, value = value}
  end
  return content
end

-- A field that should hold a small whole number.
local function count_in(module, field, default)
  local value = rawget(module, field)
  local is_count = type(value) == 'number' and value % 1 == 0 and value >= 0 and value < 2 ^ 31
  return is_count and floor(value) or default
end

local function counts_by_axis(module, convolution, prefix, default)
  local counts = {}
  for axis in convolution.axes:gmatch('.') do
    counts[#counts + 1] = count_in(module, prefix .. axis, default)
  end
  return counts
end

-- The padding before each axis and then after each, under whichever name nn would use.
local function pads_of(module, convolution)
  local pads = {}
  for axis in convolution.axes:rep(2):gmatch('.') do
    local field = 'pad' .. axis
    if convolution.has_old_padding and rawget(module, 'padding') ~= nil then
      field = 'padding'
    elseif convolution.has_old_form and rawget(module, field) == nil then
      field = 'p' .. axis
    end
    pads[#pads + 1] = count_in(module, field, 0)
  end
  return pads
end

local function weight_shape(module)
  local weight = rawget(module, 'weight')
  local class = array_class(class_of(weight) or '')
  return class and view_of(weight, class).shape
end

-- The feature map that a module makes, if it is a convolution.
local function convolution_of(module, short_class)
  local convolution = CONVOLUTIONS[short_class]
  return convolution
    and {channels = count_in(module, 'nOutputPlane', 0), spatial_axes = #convolution.axes}
end

-- Before it had the field adjW, its weight was Out x In.
local function is_old_full_convolution(module, convolution)
  return convolution and convolution.has_old_form and rawget(module, 'adjW') == nil
end

-- Whether a convolution's weight has the axes that SPEC.md gives for its kind of layer.
local function has_standard_axes(module, convolution, groups, kernel)
  local shape = weight_shape(module)
  if groups == 0 or not shape or is_old_full_convolution(module, convolution) then
    return false
  end
  local first = count_in(module, 'nOutputPlane', 0)
  local second = count_in(module, 'nInputPlane', 0)
  if convolution.layer == 'conv_transpose' then
    first, second = second, first
  end
  local per_group = floor(second / groups)
  if shape[1] ~= first then
    return false
  elseif #shape == 2 and convolution.layer == 'conv' then
    return shape[2] == per_group * format.element_count(kernel)
  end
  for axis, size in ipairs(kernel) do
    if shape[2 + axis] ~= size then
      return false
    end
  end
  return shape[2] == per_group and #shape == 2 + #kernel
end

local function describe_geometry(attrs, module, convolution)
  attrs.spatial_axes = #convolution.axes
  if attrs.role == 'weight' then
    attrs.kernel_shape = counts_by_axis(module, convolution, 'k', 0)
    attrs.strides = counts_by_axis(module, convolution, 'd', 1)
    attrs.pads = pads_of(module, convolution)
    attrs.dilations = counts_by_axis(module, convolution, 'dilation', 1)
  end
end

-- A convolution whose axes are not the standard ones, with the letters of its weight's axes and
-- the sizes of its channels. A bias has the axes g and o alone.
local function unusual_convolution(module, short_class)
  local inputs = count_in(module, 'nInputPlane', 0)
  local outputs = count_in(module, 'nOutputPlane', 0)
  local frame = count_in(module, 'inputFrameSize', 0)
  if short_class == 'TemporalConvolution' and rawget(module, 'kH') == nil then
    local sizes = {g = 1, o = count_in(module, 'outputFrameSize', 0), i = frame}
    return {layer = 'conv', axes = 'W'}, 'go1i', sizes
  elseif short_class == 'TemporalRowConvolution' then
    return {layer = 'conv', axes = 'W'}, 'go1', {g = frame, o = 1}
  elseif short_class == 'SpatialDepthWiseConvolution' then
    return {layer = 'conv', axes = 'HW'}, 'og12', {o = outputs, g = inputs}
  elseif is_old_full_convolution(module, CONVOLUTIONS[short_class]) then
    return CONVOLUTIONS[short_class], 'goi123', {g = 1, o = outputs, i = inputs}
  end
end

local function describe_unusual_convolution(attrs, module, convolution, letters, size_of)
  local kernel = counts_by_axis(module, convolution, 'k', 0)
  local sizes = {}
  for letter in letters:gmatch('.') do
    sizes[#sizes + 1] = size_of[letter] or kernel[tonumber(letter)]
  end
  local shape = weight_shape(module)
  local count = format.element_count(sizes)
  if not shape or count == 0 or count ~= format.element_count(shape) then
    return
  end
  attrs.layer_kind = convolution.layer
  attrs.axes, attrs.axis_sizes = letters, sizes
  if attrs.role == 'bias' then
    attrs.axes, attrs.axis_sizes = letters:sub(1, 2), {sizes[1], sizes[2]}
  end
  describe_geometry(attrs, module, convolution)
end

local function describe_convolution(attrs, module, convolution)
  local groups = count_in(module, 'groups', 1)
  local kernel = counts_by_axis(module, convolution, 'k', 0)
  if not has_standard_axes(module, convolution, groups, kernel) then
    return
  end
  attrs.layer = convolution.layer
  attrs.groups = groups
  describe_geometry(attrs, module, convolution)
end

-- The attributes of SPEC.md, section 6, for the tensor in a module's field.
local function layer_attributes(module, class, field, tensor_class, flattening)
  local attrs = {op = valid_text(class), role = ROLES[field]}
  if not attrs.role then
    local is_shape = tensor_class.is_storage and tensor_class.element == 'Long'
    attrs.role = is_shape and 'constant' or 'state'
    return attrs
  end
  local short_class = class:match('[^.]*$') -- cudnn and others copy the fields of nn
  local unusual, letters, size_of = unusual_convolution(module, short_class)
  if unusual and (field == 'weight' or field == 'bias') then
    describe_unusual_convolution(attrs, module, unusual, letters, size_of)
  elseif CONVOLUTIONS[short_class] then
    describe_convolution(attrs, module, CONVOLUTIONS[short_class])
  elseif OTHER_LAYERS[short_class] then
    attrs.layer = OTHER_LAYERS[short_class]
    if attrs.layer == 'linear' and attrs.role == 'weight' then
      attrs.in_out = false
      for key, value in pairs(flattening or {}) do
        attrs[key] = value
      end
    end
    if type(rawget(module, 'eps')) == 'number' then
      attrs.epsilon = module.eps
    end
  end
  return attrs
end

return {
  is_module = is_module,
  is_scratch_field = is_scratch_field,
  module_content = module_content,
  layer_attributes = layer_attributes,
  convolution_of = convolution_of,
  weight_shape = weight_shape,
}
