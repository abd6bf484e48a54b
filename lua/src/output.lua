-- Write a file under a temporary name, with every write checked, and then rename it.

local refuse = import('errors').refuse
local digits = import('text').digits
local integer_bytes = import('numbers').integer_bytes
local crc32 = import('crc32')
local format = import('format')
local system = import('system')
local plan_file = import('plan').plan_file
local header_and_index = import('plan').header_and_index
local each_block = import('blocks').each_block

-- Take the results of a call to the system, and refuse if it failed.
local function check(succeeded, reason)
  if not succeeded then
    -- Lua's reason may start with the name of the temporary file.
    refuse('io', 'the file cannot be written (' .. tostring(reason):gsub('^.*: ', '') .. ')',
      'Check the folder, its permissions and the free space.')
  end
  return succeeded
end

-- The checksums are known last, so zeros keep the place of the header and the index.
local function write_plan(file, plan)
  local checksums = {}
  local written = 0
  for _, owner in ipairs(plan.owners) do
    check(file:write(('\0'):rep(owner.offset - written)))
    each_block(owner, function(block)
      checksums[#checksums + 1] = integer_bytes(crc32(block), 4)
      check(file:write(block))
    end)
    written = owner.offset + owner.length
    local was_copied = owner.node.view and owner.node.view.class.is_on_device
    if was_copied and owner.length > 64 * format.BLOCK_SIZE then
      collectgarbage() -- Lua does not know how large the copy is, and would let copies pile up
    end
  end
  check(file:seek('set'))
  check(file:write(header_and_index(plan, checksums)))
end

local function exists(path)
  local file = io.open(path, 'rb')
  return file ~= nil and file:close()
end

-- Plain Lua has no process id, and math.random belongs to the program. A new table's address
-- and the clocks tell two writers apart.
local function temporary_name(path)
  local name
  repeat
    local mark = crc32(tostring({}) .. os.time() .. os.clock() .. tostring(name))
    name = path .. '.' .. digits(mark) .. '.tmp'
  until not exists(name)
  return name
end

local function replace(temporary, path)
  local is_windows = package.config:sub(1, 1) == '\\'
  if not (is_windows and exists(path)) then
    return check(os.rename(temporary, path))
  end
  -- Windows does not rename onto a file, so the old file steps aside until the new one is there.
  local aside = temporary_name(path)
  check(os.rename(path, aside))
  local succeeded, reason = os.rename(temporary, path)
  if succeeded then
    os.remove(aside)
  else
    os.rename(aside, path)
  end
  return check(succeeded, reason)
end

local function write_file(given_path, content)
  local path = system.follow_links(given_path)
  if given_path:find('^/dev/[^/]+$') or path:find('^/dev/[^/]+$') then
    refuse('bad_argument', 'this is a device, which a rename would replace', 'Name a file.')
  end
  local plan = plan_file(content)
  local temporary = temporary_name(path)
  local old_access = system.access_of(path)
  if old_access then
    system.create_private(temporary)
  end
  local file = check(io.open(temporary, 'wb'))
  local is_open = true
  local succeeded, problem = pcall(function()
    write_plan(file, plan)
    if old_access then
      system.give_access(file, old_access)
    end
    if exists(path) then -- Otherwise a power cut could cost both the old and the new content.
      check(file:flush())
      check(system.sync(file))
    end
    is_open = false
    check(file:close())
    replace(temporary, path)
  end)
  if not succeeded then
    if is_open then
      file:close()
    end
    os.remove(temporary)
    error(problem, 0)
  end
end

return {write_file = write_file}
