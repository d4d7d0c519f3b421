-- Chooses a tenant's Service from the host, the identifier headers and the path, or refuses.

local function is_label(text)
  return #text <= 63 and not text:find("[^a-z0-9-]") and text:sub(1, 1) ~= "-" and text:sub(-1) ~= "-"
end

local function ends_with(text, ending)
  return ending == "" or text:sub(-#ending) == ending
end

-- Whether the host is answered, and the tenant that it names, if any.
local function read_host(authority)
  local host = authority:lower():gsub(":%d*$", ""):gsub("%.$", "")
  for _, pattern in ipairs(settings.hosts) do
    if pattern.exact == host or (pattern.ending and ends_with(host, pattern.ending)) then
      return true
    end
    local before, after = pattern.before, pattern.after
    if before and host:sub(1, #before) == before and ends_with(host, after) then
      local tenant = host:sub(#before + 1, -#after - 1)
      if tenant ~= "" and not tenant:find(".", 1, true) then return true, tenant end
    end
  end
  return false
end

-- The header's one value: nil if it has none, false if it is malformed.
local function identifier(headers, name)
  local found
  for entry in (headers:get(name) or ""):gmatch("[^,]+") do
    local words = entry:gmatch("%S+")
    local value = words()
    if value then
      if words() or not is_label(value) or (found and found ~= value) then return false end
      found = value
    end
  end
  return found
end

local function rule_for(path)
  for _, rule in ipairs(settings.rules) do
    if path == rule.stem or path:sub(1, #rule.stem + 1) == rule.stem .. "/" then return rule end
  end
end

-- IIS's escapes and overlong UTF-8, which lax decoders read as a dot or a separator.
local DISGUISES = {
  ["%u002e"] = ".", ["%u002f"] = "/", ["%u005c"] = "\\",
  ["\192\174"] = ".", ["\192\175"] = "/", ["\193\156"] = "\\",
}

-- Decodes until nothing changes. A path that is encoded deeper than the limit counts as having one.
local function has_dot_segment(path)
  for _ = 0, settings.path_decodings do
    local decoded = decode(path)
      :gsub("%%[uU]00%x%x", function(escape) return DISGUISES[escape:lower()] end)
      :gsub("[\192\193][\128-\191]", DISGUISES)
    if decoded == path then
      for segment in path:gmatch("[^/\\]+") do
        local name = segment:match("^[^;?#%z]*"):gsub("[\1- ]", "")
        if name == "." or name == ".." then return true end
      end
      return false
    end
    path = decoded
  end
  return true
end

-- Where no proxy is trusted, Envoy may still believe a client's header, by the mesh's own settings.
local function scheme_of(handle)
  if not settings.scheme_header then
    return handle:streamInfo():downstreamSslConnection() and "https" or "http"
  end
  return ends_with(handle:headers():get(settings.scheme_header) or "", "https") and "https" or "http"
end

-- Envoy has appended it. Unlike the socket's own address, it follows a PROXY header.
local function peer_of(headers)
  return (headers:get("x-forwarded-for") or ""):reverse():match("^[^, ]*"):reverse()
end

local function https_url(headers)
  local authority, ports = headers:get(":authority"), settings.https_ports
  local port = ports[authority:match(":(%d*)$") or "none"] or ports.other
  return "https://" .. authority:gsub(":%d*$", "") .. (port == 443 and "" or ":" .. port) .. headers:get(":path")
end

-- Both this Envoy and the backend's sidecar would lend the logged-in connection to other clients.
local function logs_in_connection(headers)
  for _, name in ipairs({"authorization", "proxy-authorization"}) do
    for word in (headers:get(name) or ""):lower():gmatch("[^,]+") do
      for _, scheme in ipairs(settings.connection_schemes) do
        if word:find("^%s*" .. scheme) then return true end
      end
    end
  end
  return false
end

-- A route, or nil and the name of a refusal.
local function decide(headers, tenants, scheme)
  local is_answered, tenant = read_host(headers:get(":authority") or "")
  if not is_answered then return nil, "unknown_host" end
  if settings.https_ports and scheme ~= "https" then return nil, "https_required" end
  local path = (headers:get(":path") or ""):match("^[^?]*")
  if has_dot_segment(path) then return nil, "malformed_path" end
  if not tenant then tenant = identifier(headers, settings.namespace_header) end
  if tenant == nil then return nil, "missing_namespace" end
  if not (tenant and is_label(tenant)) then return nil, "malformed_namespace" end

  local rule = rule_for(path)
  if not rule then return nil, "no_route" end
  local robot = identifier(headers, settings.robot_header)
  if rule.needs_robot and not robot then
    return nil, robot == nil and "missing_robot_id" or "malformed_robot_id"
  end
  local service = table.concat(rule.target, robot or "")
  if not is_label(service) then return nil, "malformed_robot_id" end
  if not tenants:get(tenant) then return nil, "unknown_tenant" end
  if logs_in_connection(headers) then return nil, "connection_login" end
  return {
    tenant = tenant,
    robot = robot,
    target = #rule.target > 1 and "robot" or "service",
    cluster = "outbound|" .. rule.port .. "||" .. service .. "." .. tenant .. ".svc.cluster.local",
  }
end

-- Many servers read X_Real_IP as X-Real-IP, so such twins go too.
local function remove_forgeries(headers)
  local forged = {}
  for name in pairs(headers) do
    local plain = name:gsub("[_.]", "-")
    local is_envoys = settings.reserved[plain]
    if is_envoys == false or (is_envoys and name ~= plain) then forged[#forged + 1] = name end
  end
  for _, name in ipairs(forged) do headers:remove(name) end
end

function envoy_on_request(handle)
  local tenants = handle:metadata()
  if not tenants:get(settings.own_route) then return end
  local headers, scheme = handle:headers(), scheme_of(handle)
  local route, refusal = decide(headers, tenants, scheme)
  if not route then
    local answer = settings.refusals[refusal]
    local head = {[":status"] = answer.status, ["content-type"] = "application/json", ["cache-control"] = "no-store"}
    if refusal == "https_required" then head.location = https_url(headers) end
    return handle:respond(head, answer.body)
  end
  -- They may hold a login with the tenant that they name.
  local named = from_cookies(headers, settings.namespace_cookie)
  if named and named ~= route.tenant then headers:remove("cookie") end
  remove_forgeries(headers)
  headers:replace(settings.namespace_header, route.tenant)
  if route.robot then headers:replace(settings.robot_header, route.robot) end
  headers:replace("x-forwarded-proto", scheme)
  local notes = handle:streamInfo():dynamicMetadata()
  notes:set(settings.notes, "target", route.target)
  notes:set(settings.notes, "peer", peer_of(headers))
  -- Last, so that a request on which anything above threw goes nowhere.
  headers:replace(settings.cluster_header, route.cluster)
end
