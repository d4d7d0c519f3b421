-- As much of Envoy's Lua API as the scripts use, with Envoy's handling of repeated headers.

local Headers = {}
Headers.__index = Headers

function Headers:all(name)
  local values = {}
  for _, line in ipairs(self.lines) do
    if line[1] == name then values[#values + 1] = line[2] end
  end
  return values
end

function Headers:get(name)
  local values = self:all(name)
  return values[1] and table.concat(values, ",")
end

function Headers:getNumValues(name) return #self:all(name) end

function Headers:getAtIndex(name, index) return self:all(name)[index + 1] end

function Headers:remove(name)
  for index = #self.lines, 1, -1 do
    if self.lines[index][1] == name then table.remove(self.lines, index) end
  end
end

function Headers:replace(name, value)
  self:remove(name)
  table.insert(self.lines, {name, value})
end

local plain_pairs = pairs
function pairs(object)
  if getmetatable(object) ~= Headers then return plain_pairs(object) end
  local index = 0
  return function()
    index = index + 1
    if object.lines[index] then return unpack(object.lines[index]) end
  end
end

-- Runs the filters on one request. Returns its headers, the notes, and the answer of a filter.
return function(filters, metadata, lines)
  local headers, notes, answer = setmetatable({lines = lines}, Headers), {}, nil
  local dynamic = {set = function(_, _, key, value) notes[key] = value end}
  local info = {dynamicMetadata = function() return dynamic end, downstreamSslConnection = function() end}
  local handle = {
    headers = function() return headers end,
    metadata = function() return {get = function(_, key) return metadata[key] end} end,
    streamInfo = function() return info end,
    respond = function(_, head, body) answer = {head[":status"], head["content-type"], head.location or "", body} end,
  }
  for _, filter in ipairs(filters) do
    if not answer then filter(handle) end
  end
  return lines, notes, answer
end
