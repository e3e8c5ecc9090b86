-- wrk's script. Its argument is the body, in which KEY stands for a key that is never repeated.
function init(args)
  wrk.method, wrk.body = "POST", args[1]
  if args[1]:find("KEY") then
    local sent = 0
    request = function()
      sent = sent + 1
      return wrk.format(nil, nil, nil, (args[1]:gsub("KEY", sent)))
    end
  end
end

function done(summary)
  local e = summary.errors
  print(summary.requests, summary.duration / 1e6, e.connect + e.read + e.write + e.status)
end
