-- Turn a table or a module into nodes: leaves, and branches with edges in a fixed order.
--
-- Two edges may lead to one node, and edges may form a cycle. Lua's stack is small, so nothing here
-- recurses as deeply as the tables nest.

local concat = table.concat

local comes_before = import('text').comes_before
local digits = import('text').digits
local is_lua_integer = import('numbers').is_lua_integer
local is_whole = import('numbers').is_whole
local format = import('format')
local class_of = import('views').class_of
local array_class = import('views').array_class
local view_of = import('views').view_of
local is_module = import('modules').is_module
local is_scratch_field = import('modules').is_scratch_field
local module_content = import('modules').module_content
local layer_attributes = import('modules').layer_attributes
local find_flattenings = import('flattening').find_flattenings

local unpack = table.unpack or unpack

-- The shape of a list of numbers, or of a list of such lists that all have one shape, or false.
local function shape_of_numbers(list, known_shapes, depth)
  if type(list) ~= 'table' or depth > format.LIMITS.rank or class_of(list) then
    return false
  elseif known_shapes[list] ~= nil then
    return known_shapes[list]
  end
  known_shapes[list] = false
  local count = 0
  for _ in next, list do
    count = count + 1
  end
  local function shape_of_item(position)
    return shape_of_numbers(rawget(list, position), known_shapes, depth + 1)
  end
  local holds_numbers = type(rawget(list, 1)) == 'number'
  local inner = holds_numbers and {} or shape_of_item(1)
  if not inner or #inner == format.LIMITS.rank then
    return false
  end
  for position = 2, count do
    if holds_numbers then
      if type(rawget(list, position)) ~= 'number' then
        return false
      end
    elseif concat(shape_of_item(position) or {}, 'x') ~= concat(inner, 'x') then
      return false
    end
  end
  known_shapes[list] = {count, unpack(inner)}
  return known_shapes[list]
end

-- The shortest text that gives the number back.
local function number_text(number)
  if is_lua_integer(number) then
    return ('%d'):format(number)
  elseif is_whole(number) then
    return digits(number + 0) -- adding 0 turns -0 into 0
  end
  for precision = 15, 16 do
    local text = ('%.' .. precision .. 'g'):format(number)
    if tonumber(text) == number then
      return text
    end
  end
  return ('%.17g'):format(number)
end

local KEY_ORDER = {number = 1, string = 2, boolean = 3}

local function has_earlier_key(first, second)
  local kind = type(first.key)
  if kind ~= type(second.key) then
    return KEY_ORDER[kind] < KEY_ORDER[type(second.key)]
  elseif kind == 'number' then
    return first.key < second.key
  end
  return comes_before(tostring(first.key), tostring(second.key))
end

-- Edges with their keys as text: positions, then names, then any other keys.
local function edges_in_order(entries)
  local edges, others = {}, {}
  for _, entry in ipairs(entries) do
    table.insert(KEY_ORDER[type(entry.key)] and edges or others, entry)
  end
  table.sort(edges, has_earlier_key)
  for _, edge in ipairs(edges) do
    edge.key = type(edge.key) == 'number' and number_text(edge.key) or tostring(edge.key)
  end
  for position, entry in ipairs(others) do
    edges[#edges + 1] = {key = '<value ' .. position .. '>', value = entry.value}
    edges[#edges + 1] = {key = '<key ' .. position .. '>', value = entry.key}
  end
  return edges
end

local function table_branch(object)
  local entries = {}
  for key, value in next, object do
    entries[#entries + 1] = {key = key, value = value}
  end
  return {edges = edges_in_order(entries)}
end

-- A Sequential comes before the layers that it holds, so `known` has what it shows of them.
local function module_branch(module, class, wrapper_class, known)
  find_flattenings(module, known.flattenings, known.entered)
  local edges = edges_in_order(module_content(module, class, wrapper_class))
  for _, edge in ipairs(edges) do
    edge.is_scratch = is_scratch_field(module, class, edge.key)
    local tensor_class = array_class(class_of(edge.value) or '')
    if tensor_class then
      local flattening = known.flattenings[module]
      edge.attrs = layer_attributes(module, class, edge.key, tensor_class, flattening)
    end
  end
  local name = rawget(module, 'name')
  local has_name = type(name) == 'string' and name ~= ''
  return {edges = edges, module_class = class, own_name = has_name and name or nil}
end

-- A node has `edges`, a `view`, `numbers` with their `shape`, a `plain` value, or is `omitted`.
-- It `holds_tensors` if it may matter inside a module, where plain values are only settings.
local function describe(value, holder, known)
  local kind = type(value)
  if kind == 'number' or kind == 'string' or kind == 'boolean' then
    return {plain = value}
  end
  local class = class_of(value)
  local tensor_class = class and array_class(class)
  if tensor_class then
    return {view = view_of(value, tensor_class), holds_tensors = true}
  elseif kind ~= 'table' then
    return {omitted = class or kind, holds_tensors = class ~= nil}
  elseif class and is_module(value, class) then
    return module_branch(value, class, holder.module_class, known)
  end
  local shape = shape_of_numbers(value, known.shapes, 1)
  return shape and {numbers = value, shape = shape} or table_branch(value)
end

-- Give each edge below `top` its `node`. Returns the branches, each once, and each one's holders.
local function link(top)
  local branches, holders, nodes = {top}, {}, {}
  local known = {shapes = {}, flattenings = {}, entered = {}}
  for _, branch in ipairs(branches) do -- the list grows as the loop finds more
    for _, edge in ipairs(branch.edges) do
      local node = nodes[edge.value]
      if not node then
        node = describe(edge.value, branch, known)
        holders[node] = {}
        if node.plain == nil then
          nodes[edge.value] = node
        end
        if node.edges then
          branches[#branches + 1] = node
        end
      end
      edge.node = node
      table.insert(holders[node], branch)
    end
  end
  return branches, holders
end

local function mark_holders_of_tensors(holders)
  local pending = {}
  for node in pairs(holders) do
    if node.holds_tensors then
      pending[#pending + 1] = node
    end
  end
  while #pending > 0 do
    for _, holder in ipairs(holders[table.remove(pending)] or {}) do
      if not holder.holds_tensors then
        holder.holds_tensors = true
        pending[#pending + 1] = holder
      end
    end
  end
end

-- A module's `name` replaces its path only if no other module has that name.
local function forget_shared_names(branches)
  local counts = {}
  for _, branch in ipairs(branches) do
    if branch.own_name then
      counts[branch.own_name] = (counts[branch.own_name] or 0) + 1
    end
  end
  for _, branch in ipairs(branches) do
    if branch.own_name and counts[branch.own_name] > 1 then
      branch.own_name = nil
    end
  end
end

-- A branch whose one edge has no key, and leads to the node of `root`.
local function tree_of(root)
  local top = {edges = {{value = root}}}
  local branches, holders = link(top)
  mark_holders_of_tensors(holders)
  forget_shared_names(branches)
  return top
end

return {tree_of = tree_of}
