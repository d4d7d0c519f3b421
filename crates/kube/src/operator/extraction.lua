-- Copies each identifier from the query, or else from a cookie, into its header. The routing
-- script judges what it finds there.

local function from_query(query, name)
  local found
  for pair in query:gmatch("[^&]+") do
    local key, value = pair:match("^([^=]*)=(.*)")
    if key and decode(key) == name then found = agree(found, decode(value)) end
  end
  return found
end

function envoy_on_request(handle)
  if not handle:metadata():get(settings.own_route) then return end
  local headers = handle:headers()
  local query = (headers:get(":path") or ""):match("%?(.*)") or ""
  for _, source in ipairs(settings.sources) do
    local found = from_query(query, source.query) or from_cookies(headers, source.cookie)
    if found then headers:replace(source.header, found) end
  end
end
