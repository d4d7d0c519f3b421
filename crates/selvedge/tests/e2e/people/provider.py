"""Serves oidc-provider-mock over TLS, or signs in there as a browser would."""

import ssl
import sys
import urllib.error
import urllib.parse
import urllib.request


def serve(user, host, port):
    import oidc_provider_mock
    from werkzeug.serving import make_server

    claims = {"email": user, "email_verified": True, "groups": ["support"]}
    app = oidc_provider_mock.app(
        require_nonce=True,
        user_claims=[oidc_provider_mock.User(sub=user, claims=claims)],
    )
    tls = ("tls.crt", "tls.key")
    server = make_server(host, int(port), app, threaded=True, ssl_context=tls)
    print("serving", flush=True)
    server.serve_forever()


class Redirects(urllib.request.HTTPRedirectHandler):
    last = None

    def redirect_request(self, request, answer, code, message, headers, url):
        self.last = url
        return super().redirect_request(request, answer, code, message, headers, url)


def sign_in(user, url):
    redirects = Redirects()
    browser = urllib.request.build_opener(
        urllib.request.ProxyHandler({}),
        urllib.request.HTTPSHandler(
            context=ssl.create_default_context(cafile="ca.crt")
        ),
        redirects,
    )
    try:
        form = urllib.parse.urlencode({"sub": user}).encode()
        print(browser.open(url, form, timeout=60).read().decode())
    except urllib.error.URLError:
        if redirects.last is None:
            raise
        print(redirects.last)


{"serve": serve, "sign-in": sign_in}[sys.argv[1]](*sys.argv[2:])
