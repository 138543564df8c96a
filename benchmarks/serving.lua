-- For wrk: posts the files 0.jpg to 199.jpg of a folder in turn. A few bytes after each picture's end make
-- every body new, so that the server cannot save on storing one that it has.
local bodies, sent, salt = {}, 0, nil

function init(args)
  local folder = args[1]
  salt = args[2]
  for number = 0, 199 do
    local file = assert(io.open(folder .. "/" .. number .. ".jpg", "rb"))
    bodies[number] = file:read("*a")
    file:close()
  end
end

function request()
  sent = sent + 1
  local body = bodies[sent % 200] .. salt .. sent
  return wrk.format("POST", nil, { ["Content-Type"] = "image/jpeg" }, body)
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format('{"rate": %f, "p50": %f, "p99": %f, "failed": %d}', 1e6 * summary.requests / summary.duration,
    latency:percentile(50) / 1000, latency:percentile(99) / 1000,
    errors.status + errors.connect + errors.read + errors.write + errors.timeout))
end
