-- What replacing a file needs of the system, and plain Lua lacks. LuaJIT can call the C library.
-- Where it cannot, or the library lacks a function, that step is left out.

local ffi = import('ffi')

local MOST_LINKS = 40
local LONGEST_PATH = 4096
local LONGEST_ACL = 65536
local ACL = 'system.posix_acl_access'
local WORKING_FOLDER = -100 -- Linux's AT_FDCWD
local MODE_AND_OWNERS = 0x1A -- the fields to ask statx for
local UNCHANGED = 0xFFFFFFFF -- tells fchown to leave the owner or the group as it is
local OWNER_ONLY = tonumber('600', 8)
local CANNOT_SYNC = 22 -- EINVAL, from a file system that has no sync

local is_posix = ffi and ffi.os ~= 'Windows'
if is_posix then
  -- Names of our own cannot clash with a program's declarations. Unlike stat's record, that of
  -- Linux's statx is the same on every processor.
  ffi.cdef([[
    ptrdiff_t tpk_readlink(const char *, char *, size_t) asm("readlink");
    int tpk_statx(int, const char *, int, unsigned, uint32_t *) asm("statx");
    int tpk_creat(const char *, unsigned) asm("creat");
    int tpk_close(int) asm("close");
    int tpk_fileno(void *) asm("fileno");
    int tpk_fsync(int) asm("fsync");
    int tpk_fchmod(int, unsigned) asm("fchmod");
    int tpk_fchown(int, unsigned, unsigned) asm("fchown");
    ptrdiff_t tpk_getxattr(const char *, const char *, void *, size_t) asm("getxattr");
    int tpk_fsetxattr(int, const char *, const void *, size_t, int) asm("fsetxattr");
    int tpk_fremovexattr(int, const char *) asm("fremovexattr");
  ]])
end
local has_statx = is_posix and pcall(function() return ffi.C.tpk_statx end)

-- The file that a path leads to, which need not exist.
local function follow_links(path)
  if not is_posix then
    return path
  end
  local buffer = ffi.new('char[?]', LONGEST_PATH)
  for _ = 1, MOST_LINKS do
    local length = tonumber(ffi.C.tpk_readlink(path, buffer, LONGEST_PATH))
    if length < 0 then
      break
    end
    local link = ffi.string(buffer, length)
    path = link:sub(1, 1) == '/' and link or path:gsub('[^/]*$', '', 1) .. link
  end
  return path
end

-- A file's owner, group and permissions, or nil if they cannot be had.
local function access_of(path)
  if not has_statx then
    return nil
  end
  local record = ffi.new('uint32_t[64]')
  if ffi.C.tpk_statx(WORKING_FOLDER, path, 0, MODE_AND_OWNERS, record) ~= 0 then
    return nil
  end
  local acl = ffi.new('char[?]', LONGEST_ACL)
  local acl_length = tonumber(ffi.C.tpk_getxattr(path, ACL, acl, LONGEST_ACL))
  return {
    owner = record[5],
    group = record[6],
    mode = record[7] % 512, -- only the nine bits of permission
    acl = acl_length > 0 and ffi.string(acl, acl_length),
  }
end

-- Make an empty file that only its owner can open.
local function create_private(path)
  local descriptor = ffi.C.tpk_creat(path, OWNER_ONLY)
  if descriptor >= 0 then
    ffi.C.tpk_close(descriptor)
  end
end

-- Give an open file what `access_of` found. If the group cannot be kept, nobody gains access.
local function give_access(file, access)
  local descriptor = ffi.C.tpk_fileno(file)
  local has_group = ffi.C.tpk_fchown(descriptor, UNCHANGED, access.group) == 0
  ffi.C.tpk_fchown(descriptor, access.owner, UNCHANGED)
  local has_same_access = has_group
  if has_group and access.acl then
    has_same_access = ffi.C.tpk_fsetxattr(descriptor, ACL, access.acl, #access.acl, 0) == 0
  else
    ffi.C.tpk_fremovexattr(descriptor, ACL) -- It may have come from the folder.
  end
  local owners_part = access.mode - access.mode % 64
  ffi.C.tpk_fchmod(descriptor, has_same_access and access.mode or owners_part)
end

-- Wait until a flushed file is on the disk. The results are as for Lua's own calls on files.
local function sync(file)
  if is_posix and ffi.C.tpk_fsync(ffi.C.tpk_fileno(file)) ~= 0 and ffi.errno() ~= CANNOT_SYNC then
    return nil, 'the disk did not take it'
  end
  return true
end

return {
  follow_links = follow_links,
  access_of = access_of,
  create_private = create_private,
  give_access = give_access,
  sync = sync,
}
