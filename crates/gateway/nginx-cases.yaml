# Odd requests and answers, and what becomes of each in nginx 1.22 and in the gateway.
# tests/gateway/nginx.rs sends them through both.
#
# `|` is CRLF, HOST a Host line, and MANY 150 header lines. The request is a plain GET and the
# answer a plain 200, unless given. An outcome is what the backend got `=>` what the client got,
# without the headers that each proxy writes for itself.

# Request lines
- request: 'GET  /  HTTP/1.1|HOST||'
  both: 'GET / => 200|ok'
- request: '|GET / HTTP/1.1|HOST||'
  both: 'GET / => 200|ok'
- request: "GET / HTTP/1.1\nHOST\n\n"
  both: 'GET / => 200|ok'
- request: 'GET /?namespace=a HTTP/1.0||'
  both: 'GET /?namespace=a => 200|ok'
- request: 'GET http://a.test/x HTTP/1.1|Host: b.test||'
  both: 'GET /x => 200|ok'
- request: 'M-SEARCH //a%2Fb;c HTTP/1.1|HOST||'
  both: 'M-SEARCH //a%2Fb;c => 200|ok'
- request: 'GET /{"id":7}?a={7}&b=[^`\] HTTP/1.1|HOST||'
  both: 'GET /{"id":7}?a={7}&b=[^`\] => 200|ok'
- request: 'GET /?filter={"id":7} HTTP/1.1|HOST||'
  nginx: 'GET /?filter={"id":7} => 200|ok'
  gateway: 'nothing => 400'
  why: hyper's URI type cannot hold this byte; percent-encode it
- request: 'GET /?a=<b> HTTP/1.1|HOST||'
  nginx: 'GET /?a=<b> => 200|ok'
  gateway: 'nothing => 400'
  why: hyper's URI type cannot hold this byte; percent-encode it
- request: "GET /caf\xe9 HTTP/1.1|HOST||"
  nginx: 'GET /caf� => 200|ok'
  gateway: 'nothing => 400'
  why: hyper takes only UTF-8 in a target
- request: 'GET /a b HTTP/1.1|HOST||'
  both: 'nothing => 400'
- request: 'GET /a/../b HTTP/1.1|HOST||'
  nginx: 'GET /a/../b => 200|ok'
  gateway: 'nothing => 400'
  why: The backend could resolve it to a place outside its rule
- request: 'GET /100% HTTP/1.1|HOST||'
  nginx: 'nothing => 400'
  gateway: 'GET /100% => 200|ok'
  why: The gateway does not decode the path that it passes on
- request: 'get / HTTP/1.1|HOST||'
  nginx: 'nothing => 400'
  gateway: 'get / => 200|ok'
  why: It is a valid method, for the backend to judge
- request: 'TRACE / HTTP/1.1|HOST||'
  nginx: 'nothing => 405'
  gateway: 'TRACE / => 200|ok'
  why: It is a valid method, for the backend to judge
- request: 'CONNECT a.test:443 HTTP/1.1|HOST||'
  nginx: 'nothing => 400'
  gateway: 'nothing => 405'
  why: Both refuse
- request: 'GET / HTTP/1.2|HOST||'
  nginx: 'GET / => 200|ok'
  gateway: 'nothing => 400'
  why: hyper knows versions 1.0 and 1.1 only

# Requests' headers
- request: 'GET / HTTP/1.1|HOST|SOAPAction: move|x-lower: 1|api_key: k||'
  both: 'GET /|SOAPAction: move|api_key: k|x-lower: 1 => 200|ok'
- request: 'GET / HTTP/1.1|HOST|Tight:1|Wide:   2  |Empty:||'
  both: 'GET /|Empty:|Tight: 1|Wide: 2 => 200|ok'
- request: "GET / HTTP/1.1|HOST|Name: Ren\xe9||"
  both: 'GET /|Name: Ren� => 200|ok'
- request: 'GET / HTTP/1.1|HOST|MANY|'
  both: 'GET /|MANY => 200|ok'
- request: 'GET / HTTP/1.1||'
  both: 'nothing => 400'
- request: 'GET / HTTP/1.1|HOST|Host: b.test||'
  both: 'nothing => 400'
- request: 'GET / HTTP/1.1|HOST|Spaced : 1||'
  both: 'nothing => 400'
- request: 'GET / HTTP/1.1|HOST|Folded: a| b||'
  both: 'nothing => 400'
- request: "GET / HTTP/1.1|HOST|Bare: a\rb||"
  both: 'nothing => 400'
- request: "GET / HTTP/1.1|HOST|Nul: a\x00b||"
  both: 'nothing => 400'
- request: 'GET / HTTP/1.1|HOST|Odd(name): 1||'
  nginx: 'GET / => 200|ok'
  gateway: 'nothing => 400'
  why: hyper's option to skip such a line also skips a `Content-Length :`, which a balancer in front may have obeyed
- request: 'GET / HTTP/1.1|HOST|NoColon||'
  nginx: 'GET /|NoColon: => 200|ok'
  gateway: 'nothing => 400'
  why: hyper's option to skip such a line also skips a `Content-Length :`, which a balancer in front may have obeyed
- request: "GET / HTTP/1.1|HOST|Bell: a\x07b||"
  nginx: "GET /|Bell: a\x07b => 200|ok"
  gateway: 'nothing => 400'
  why: hyper takes no control character in a value
- request: 'GET / HTTP/1.1|HOST|Connection: Hop|Hop: 1||'
  nginx: 'GET /|Hop: 1 => 200|ok'
  gateway: 'GET / => 200|ok'
  why: A header that `Connection` names ends at the proxy

# Requests' bodies
- request: 'GET / HTTP/1.1|HOST|Content-Length: 2||hi'
  both: 'GET /|hi => 200|ok'
- request: 'POST / HTTP/1.1|HOST|Content-Length: 002||hi'
  both: 'POST /|hi => 200|ok'
- request: 'POST / HTTP/1.1|HOST|Transfer-Encoding: Chunked||2;x=y|hi|0||'
  both: 'POST /|hi => 200|ok'
- request: 'POST / HTTP/1.1|HOST|Content-Length: 2|Content-Length: 3||hi'
  both: 'nothing => 400'
- request: 'POST / HTTP/1.1|HOST|Content-Length: 2, 2||hi'
  both: 'nothing => 400'
- request: 'POST / HTTP/1.1|HOST|Content-Length: +2||hi'
  both: 'nothing => 400'
- request: 'POST / HTTP/1.1|HOST|Content-Length: -2||hi'
  both: 'nothing => 400'
- request: 'POST / HTTP/1.1|HOST|Content-Length: 0x2||hi'
  both: 'nothing => 400'
- request: 'POST / HTTP/1.1|HOST|Content-Length : 2||hi'
  both: 'nothing => 400'
- request: 'POST / HTTP/1.1|HOST|Content-Length: 2|Content-Length: 2||hi'
  nginx: 'nothing => 400'
  gateway: 'POST /|hi => 200|ok'
  why: hyper merges the two before the gateway sees them; the backend gets one
- request: 'POST / HTTP/1.1|HOST|Content-Length: 3|Transfer-Encoding: chunked||2|hi|0||'
  nginx: 'nothing => 400'
  gateway: 'POST /|hi => 200|ok'
  why: hyper drops the length before the gateway sees it, and closes the connection after this request, so no second one can hide in it
- request: 'POST / HTTP/1.1|HOST|Transfer-Encoding: chunked|Transfer-Encoding: chunked||2|hi|0||'
  both: 'nothing => 400'
- request: 'POST / HTTP/1.1|HOST|Transfer-Encoding : chunked||2|hi|0||'
  both: 'nothing => 400'
- request: 'POST / HTTP/1.0|HOST|Transfer-Encoding: chunked||2|hi|0||'
  both: 'nothing => 400'
- request: 'POST / HTTP/1.1|HOST|Transfer-Encoding: chunked, chunked||2|hi|0||'
  nginx: 'nothing => 501'
  gateway: 'nothing => 400'
  why: Both refuse
- request: 'POST / HTTP/1.1|HOST|Transfer-Encoding: gzip, chunked||2|hi|0||'
  nginx: 'nothing => 501'
  gateway: 'nothing => 400'
  why: Both refuse
- request: 'POST / HTTP/1.1|HOST|Transfer-Encoding: xchunked||2|hi|0||'
  nginx: 'nothing => 501'
  gateway: 'nothing => 400'
  why: Both refuse
- request: 'POST / HTTP/1.1|HOST|Transfer-Encoding: identity||2|hi|0||'
  nginx: 'nothing => 501'
  gateway: 'nothing => 400'
  why: Both refuse
- request: 'POST / HTTP/1.1|HOST|Transfer-Encoding: chunked||0x2|hi|0||'
  both: 'nothing => 400'
- request: 'POST / HTTP/1.1|HOST|Transfer-Encoding: chunked||2|hiya|0||'
  both: 'nothing => 400'
- request: "POST / HTTP/1.1|HOST|Transfer-Encoding: chunked||2\nhi\n0\n\n"
  nginx: 'POST /|hi => 200|ok'
  gateway: 'nothing => 400'
  why: Proxies disagree on where such a chunk ends, so hyper wants CRLF
- request: 'PUT / HTTP/1.1|HOST|Content-Length: 900000000|Expect: 100-continue||'
  answer: 'HTTP/1.1 413 Too Large|Content-Length: 0||'
  nginx: 'nothing => 100'
  gateway: 'nothing => 413'
  why: nginx invites the body itself; here the backend decides

# Upgrades
- request: 'GET / HTTP/1.1|HOST|Connection: Upgrade|Upgrade: teleop||'
  answer: 'HTTP/1.1 101 Go|Connection: Upgrade|Upgrade: teleop||'
  both: 'GET /|Upgrade: teleop => 101|Upgrade: teleop'
- request: 'GET / HTTP/1.1|HOST|Connection: Upgrade|Upgrade: h2c||'
  nginx: 'GET /|Upgrade: h2c => 200|ok'
  gateway: 'GET / => 200|ok'
  why: The requests that follow would pass no rule

# Status lines
- answer: 'HTTP/1.1 200|Content-Length: 2||ok'
  both: 'GET / => 200|ok'
- answer: "HTTP/1.1 299 Tr\xe8s bien|Content-Length: 2||ok"
  both: 'GET / => 299|ok'
- answer: "HTTP/1.0 200 OK\nA: 1\n\nok"
  both: 'GET / => 200|A: 1|ok'
- answer: 'HTTP/1.1  200  OK|Content-Length: 2||ok'
  nginx: 'GET / => 200|ok'
  gateway: 'GET / => 502'
  why: hyper has no option for more than one space there
- answer: 'HTTP/1.1 100 Continue||HTTP/1.1 200 OK|Content-Length: 2||ok'
  nginx: 'GET / => 100'
  gateway: 'GET / => 200|ok'
  why: nginx 1.22 takes an interim answer for the final one

# Answers' headers
- answer: 'HTTP/1.1 200 OK|ETag: x|x-lower: 1|Tight:1|Empty:|Content-Length: 2||ok'
  both: 'GET / => 200|ETag: x|Empty:|Tight: 1|x-lower: 1|ok'
- answer: 'HTTP/1.1 200 OK|MANYContent-Length: 2||ok'
  both: 'GET / => 200|MANY|ok'
- answer: "HTTP/1.1 200 OK|Name: Ren\xe9|Content-Length: 2||ok"
  both: 'GET / => 200|Name: Ren�|ok'
- answer: 'HTTP/1.1 200 OK|Spaced : 1|Content-Length: 2||ok'
  nginx: 'GET / => 502'
  gateway: 'GET / => 200|Spaced: 1|ok'
  why: Old devices send it, and the client gets a tidy head
- answer: 'HTTP/1.1 200 OK|Folded: a| b|Content-Length: 2||ok'
  nginx: 'GET / => 502'
  gateway: 'GET / => 200|Folded: a b|ok'
  why: Old devices send it, and the client gets a tidy head
- answer: 'HTTP/1.1 200 OK|Two words: 1|Content-Length: 2||ok'
  nginx: 'GET / => 502'
  gateway: 'GET / => 200|ok'
  why: Old devices send it, and the client gets a tidy head
- answer: 'HTTP/1.1 200 OK|NoColon|Content-Length: 2||ok'
  nginx: 'GET / => 200|NoColon:|ok'
  gateway: 'GET / => 200|ok'
  why: hyper skips a line that is not a header
- answer: 'HTTP/1.1 200 OK|Odd(name): 1|Content-Length: 2||ok'
  nginx: 'GET / => 200|Odd(name): 1|ok'
  gateway: 'GET / => 200|ok'
  why: hyper skips a line that is not a header
- answer: "HTTP/1.1 200 OK|Nul: a\x00b|Content-Length: 2||ok"
  both: 'GET / => 502'

# Answers' bodies
- answer: 'HTTP/1.1 200 OK||ok'
  both: 'GET / => 200|ok'
- answer: 'HTTP/1.1 200 OK|Content-Length: 2||okand more'
  both: 'GET / => 200|ok'
- answer: 'HTTP/1.1 200 OK|Content-Length: 9||ok'
  both: 'GET / => cut'
- answer: 'HTTP/1.1 200 OK|Transfer-Encoding: chunked|Transfer-Encoding: chunked||2|hi|0||'
  both: 'GET / => 200|hi'
- answer: 'HTTP/1.1 200 OK|Content-Length: 9|Transfer-Encoding: chunked||2|hi|0||'
  both: 'GET / => 200|hi'
- answer: 'HTTP/1.1 200 OK|Content-Length: 2|Content-Length: 2||ok'
  both: 'GET / => 200|ok'
- answer: 'HTTP/1.1 200 OK|Content-Length: 3|Content-Length: 2||ok'
  nginx: 'GET / => 200|ok'
  gateway: 'GET / => 502'
  why: Nobody can tell which length is meant
- answer: 'HTTP/1.1 200 OK|Transfer-Encoding: identity|Content-Length: 2||ok'
  both: 'GET / => 200|ok'
- answer: 'HTTP/1.0 200 OK|Transfer-Encoding: chunked||2|hi|0||'
  nginx: 'GET / => 200|hi'
  gateway: 'GET / => 502'
  why: HTTP/1.0 has no chunks, and hyper holds to that
- answer: "HTTP/1.1 200 OK|Transfer-Encoding: chunked||2\nhi\n0\n\n"
  nginx: 'GET / => 200|hi'
  gateway: 'GET / => cut'
  why: Proxies disagree on where such a chunk ends, so hyper wants CRLF
