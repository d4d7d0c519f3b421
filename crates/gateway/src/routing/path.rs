//! Paths that a backend could resolve to a place outside the rule that covers them.

use std::borrow::Cow;

use percent_encoding::percent_decode;

use crate::limits::PATH_DECODINGS;

/// IIS's `%u` escapes and overlong UTF-8, which lax decoders read as `.`, `/` and `\`.
const DISGUISES: [(&[u8], u8); 6] = [
    (b"%u002e", b'.'),
    (b"%u002f", b'/'),
    (b"%u005c", b'\\'),
    (b"\xc0\xae", b'.'),
    (b"\xc0\xaf", b'/'),
    (b"\xc1\x9c", b'\\'),
];

/// Each proxy or framework behind the gateway may decode once more, so this decodes until nothing
/// changes. A path that is encoded deeper than the limit counts as having one.
pub fn has_dot_segment(path: &str) -> bool {
    let mut path = Cow::Borrowed(path.as_bytes());
    for _ in 0..=PATH_DECODINGS {
        let Some(decoded) = decode(&path) else {
            return path.split(|byte| matches!(byte, b'/' | b'\\')).any(is_dots);
        };
        path = decoded.into();
    }
    true
}

/// The segments that the most lenient of backends would see: decoded, in lower case, without
/// parameters, white space or final dots, and with none empty.
pub fn loose_segments(path: &str) -> Vec<Vec<u8>> {
    let mut path = path.as_bytes().to_vec();
    for _ in 0..PATH_DECODINGS {
        path = decode(&path).unwrap_or(path);
    }
    let segments = path.split(|byte| matches!(byte, b'/' | b'\\')).map(|segment| {
        let name: Vec<_> = name_of(segment).copied().collect();
        // Through upper case, as Java and .NET compare: there `ı` is an `i`, and `ſ` an `s`.
        let name = String::from_utf8_lossy(&name).to_uppercase().to_lowercase();
        name.trim_end_matches('.').as_bytes().to_vec()
    });
    segments.filter(|segment| !segment.is_empty()).collect()
}

/// `None` if there is nothing to decode.
fn decode(path: &[u8]) -> Option<Vec<u8>> {
    if path.is_ascii() && !path.contains(&b'%') {
        return None;
    }
    let unescaped: Cow<[u8]> = percent_decode(path).into();
    let (mut rest, mut decoded) = (&*unescaped, Vec::with_capacity(unescaped.len()));
    while let Some(first) = rest.first() {
        let disguise = DISGUISES.iter().find(|(form, _)| {
            rest.get(..form.len()).is_some_and(|start| start.eq_ignore_ascii_case(form))
        });
        let (length, byte) = disguise.map_or((1, *first), |(form, byte)| (form.len(), *byte));
        decoded.push(byte);
        rest = &rest[length..];
    }
    (decoded != path).then_some(decoded)
}

/// Java servers end a name at `;`, others at `?`, `#` or NUL, and some skip white space.
fn name_of(segment: &[u8]) -> impl Iterator<Item = &u8> {
    segment.iter().take_while(|byte| !b";?#\0".contains(byte)).filter(|byte| **byte > b' ')
}

fn is_dots(segment: &[u8]) -> bool {
    let mut name = name_of(segment);
    matches!([name.next(), name.next(), name.next()], [Some(b'.'), None | Some(b'.'), None])
}
