-- Find the linear layers of a Sequential that take a flattened feature map.

local set_of = import('text').set_of
local class_of = import('views').class_of
local convolution_of = import('modules').convolution_of
local weight_shape = import('modules').weight_shape

local KEEPING_THE_CHANNELS = set_of [[
  ReLU ReLU6 LeakyReLU PReLU RReLU ELU Tanh Sigmoid Threshold Dropout Identity Copy Contiguous
]]
local ENDINGS_ON_A_MAP = {'Pooling', 'Normalization', 'Dropout', 'LRN', 'Padding'}
local LINEAR = set_of 'Linear LinearNoBias'
local FLATTENING = set_of 'View Reshape'

local function short_class(module)
  return (class_of(module) or ''):match('[^.]*$')
end

local function keeps_the_channels(name)
  local is_on_a_map = name:match('^Spatial') or name:match('^Volumetric')
  for _, ending in ipairs(ENDINGS_ON_A_MAP) do
    if is_on_a_map and name:match(ending .. '$') then
      return true
    end
  end
  return KEEPING_THE_CHANNELS[name]
end

-- The modules of a Sequential and of those inside it, each of which is entered only once.
local function in_running_order(container, entered)
  local modules, pending = {}, {container}
  while #pending > 0 do
    local module = table.remove(pending)
    if short_class(module) ~= 'Sequential' or entered[module] then
      modules[#modules + 1] = module
    else
      entered[module] = true
      local inner = rawget(module, 'modules')
      for position = type(inner) == 'table' and #inner or 0, 1, -1 do
        if type(inner[position]) == 'table' then
          pending[#pending + 1] = inner[position]
        end
      end
    end
  end
  return modules
end

-- The attributes of a weight with so many inputs. The map's height and width are known only if 1.
local function flattening_of(inputs, map)
  if map.channels > 0 and inputs % map.channels ~= 0 then
    return {flatten_order = 'channels_first'}
  end
  local sizes = {map.channels}
  for axis = 1, map.spatial_axes do
    sizes[1 + axis] = map.channels == inputs and 1 or 0
  end
  return {flatten_order = 'channels_first', feature_map = sizes}
end

-- Give `found` the attributes for each such layer in a module, under that layer.
local function find_flattenings(container, found, entered)
  local map, is_flattened
  for _, module in ipairs(in_running_order(container, entered)) do
    local name = short_class(module)
    local shape = LINEAR[name] and weight_shape(module) or {}
    if #shape == 2 and is_flattened and map then
      found[module] = flattening_of(shape[2], map)
    end
    if FLATTENING[name] then
      is_flattened = true
    elseif not keeps_the_channels(name) then
      map, is_flattened = convolution_of(module, name), false
    end
  end
end

return {find_flattenings = find_flattenings}
