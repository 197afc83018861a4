-- Run before a site's script. It gives the `slurm` table its functions, and Lua 5.4 what scripts for 5.1 expect.
local slurm, log, tell = ...

-- Lua 5.1 printed a number with a fraction under %d, and later ones raise an error.
local format = string.format
function string.format(pattern, ...)
    local is_done, text = pcall(format, pattern, ...)
    if is_done then return text end
    local values, position = table.pack(...), 0
    for conversion in tostring(pattern):gmatch("%%[-+ #%d.]*(.)") do
        if conversion ~= "%" then position = position + 1 end
        local number = conversion:find("[diuxXoc]") and tonumber(values[position])
        if number then values[position] = math.tointeger((math.modf(number))) or math.maxinteger end
    end
    is_done, text = pcall(format, pattern, table.unpack(values, 1, values.n))
    if not is_done then error(text, 2) end
    return text
end

unpack, loadstring = table.unpack, load
string.gfind, math.mod = string.gmatch, math.fmod
function table.getn(list) return #list end

slurm.log, slurm.user_msg = log, tell
function slurm.error(text) log(-1, text) end

-- An error in a pattern is told at the script's line.
local function formatted(...)
    local is_done, text = pcall(string.format, ...)
    if not is_done then error(text, 3) end
    return text
end
function slurm.log_user(...) tell(formatted(...)) end
for level, name in ipairs({ "error", "info", "verbose", "debug", "debug2", "debug3", "debug4" }) do
    slurm["log_" .. name] = function(...) log(level - 2, formatted(...)) end
end

-- A script that returns a code which rota lacks means to refuse the job, and nil would let it through.
setmetatable(slurm, { __index = function(_, name) return tostring(name):find("^ESLURM_") and slurm.ERROR or nil end })

-- Where distributions put modules.
package.path = package.path .. ";/usr/share/lua/5.4/?.lua;/usr/share/lua/5.4/?/init.lua"
for _, directory in ipairs({ "lib64", "lib", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu" }) do
    package.cpath = package.cpath .. ";/usr/" .. directory .. "/lua/5.4/?.so"
end
