-- What both scripts begin with: decoding, and reading an identifier from the cookies.

-- No DNS label, so the routing script refuses it.
local MALFORMED = "!"

local function decode(text)
  return (text:gsub("%%(%x%x)", function(hex) return string.char(tonumber(hex, 16)) end))
end

-- Patterns that trim both ends at once take quadratic time on a long run of spaces.
local function trim(text)
  local first = text:find("%S")
  return first and text:match("^.*%S", first) or ""
end

local function agree(found, value)
  if value == "" then return found end
  if value:find("[^a-z0-9-]") or (found and found ~= value) then return MALFORMED end
  return value
end

local function from_cookies(headers, name)
  local found
  -- Line by line, because `get` would join the lines with commas.
  for line = 0, headers:getNumValues("cookie") - 1 do
    for pair in headers:getAtIndex("cookie", line):gmatch("[^;]+") do
      local key, value = pair:match("^([^=]*)=(.*)")
      if key and trim(key) == name then
        value = trim(value)
        found = agree(found, decode(value:match('^"(.*)"$') or value))
      end
    end
  end
  return found
end
