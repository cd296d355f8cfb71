//! The character set of each of MySQL's and MariaDB's collations.

use std::borrow::Cow;

use encoding_rs::Encoding;
use mysql_common::collations::{Collation, CollationId};

/// Each character set that annals decodes, and its label in the Encoding Standard.
const LABELS: [(&str, &str); 24] = [
    ("utf8mb4", "utf-8"),
    ("utf8mb3", "utf-8"),
    ("ascii", "utf-8"),
    ("latin1", "windows-1252"),
    ("latin2", "iso-8859-2"),
    ("latin5", "iso-8859-9"),
    ("latin7", "iso-8859-13"),
    ("cp1250", "windows-1250"),
    ("cp1251", "windows-1251"),
    ("cp1256", "windows-1256"),
    ("cp1257", "windows-1257"),
    ("cp866", "ibm866"),
    ("koi8r", "koi8-r"),
    ("greek", "iso-8859-7"),
    ("hebrew", "iso-8859-8"),
    ("gbk", "gbk"),
    ("gb2312", "gbk"),
    ("gb18030", "gb18030"),
    ("big5", "big5"),
    ("cp932", "shift_jis"),
    ("euckr", "euc-kr"),
    ("ucs2", "utf-16be"),
    ("utf16", "utf-16be"),
    ("utf16le", "utf-16le"),
];

/// The ranges of codes that the servers map otherwise than the Encoding Standard does, or not at all. The test
/// `every_character_in_a_binlog_is_as_a_select_gives_it` tries every code of one and two bytes.
#[rustfmt::skip]
const DISPUTED: [(&str, Ranges); 12] = [
    ("latin5", &[(0x80, 0x9F)]),
    ("cp1250", &[(0x81, 0x81), (0x83, 0x83), (0x88, 0x88), (0x90, 0x90), (0x98, 0x98)]),
    ("cp1251", &[(0x98, 0x98)]),
    ("cp1256", &[(0x8A, 0x8A), (0x8F, 0x8F), (0x98, 0x98), (0x9A, 0x9A), (0x9F, 0x9F), (0xAA, 0xAA), (0xC0, 0xC0), (0xFF, 0xFF)]),
    ("cp1257", &[(0x81, 0x81), (0x83, 0x83), (0x88, 0x88), (0x8A, 0x8A), (0x8C, 0x8C), (0x90, 0x90), (0x98, 0x98), (0x9A, 0x9A), (0x9C, 0x9C), (0x9F, 0x9F)]),
    ("cp866", &[(0xFC, 0xFD)]),
    ("greek", &[(0xA1, 0xA2), (0xA4, 0xA5), (0xAA, 0xAA)]),
    ("hebrew", &[(0xAF, 0xAF)]),
    ("gbk", &[(0xA2E3, 0xA2E3), (0xA6D9, 0xA6DF), (0xA6EC, 0xA6ED), (0xA6F3, 0xA6F3), (0xA3A0, 0xA3A0), (0xA8BC, 0xA8BC), (0xA8BF, 0xA8BF), (0xA989, 0xA995), (0xFE50, 0xFEFE)]),
    ("gb2312", &[(0xA1A4, 0xA1A4), (0xA1AA, 0xA1AA), (0xA2A1, 0xA2B0), (0xA2E3, 0xA2E3), (0xA6D9, 0xA6FE), (0xA8BB, 0xA8C4)]),
    ("gb18030", &[(0xA3A0, 0xA3A0), (0xA6D9, 0xA6DF), (0xA6EC, 0xA6ED), (0xA6F3, 0xA6F3), (0xFE59, 0xFE59), (0xFE61, 0xFE61), (0xFE66, 0xFE67), (0xFE6D, 0xFE6D), (0xFE7E, 0xFE7E), (0xFE90, 0xFE90), (0xFEA0, 0xFEA0)]),
    ("big5", &[(0xA145, 0xA145), (0xA14E, 0xA14E), (0xA15A, 0xA15A), (0xA1C2, 0xA1C3), (0xA1C5, 0xA1C5), (0xA1E3, 0xA1E3), (0xA1F2, 0xA1F3), (0xA1FE, 0xA242), (0xA244, 0xA244), (0xA246, 0xA247), (0xA2CC, 0xA2CC), (0xA2CE, 0xA2CE), (0xA3C0, 0xA3E1), (0xC6A1, 0xC8FE), (0xF9DD, 0xF9FE)]),
];

type Ranges = &'static [(u16, u16)];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Charset {
    Binary,
    Known(&'static Encoding, Ranges),
    Unknown,
}

impl Charset {
    pub(crate) fn of(collation: usize) -> Self {
        // MariaDB's own: each of MySQL's again without padding, and 256 for each Unicode character set.
        let like = match collation {
            576..608 | 2048..2304 => 33,
            608..640 | 2304..2560 => 45,
            640..704 | 2560..3072 => 54,
            1024..2048 => collation - 1024,
            _ => collation,
        };
        let name = Collation::resolve(CollationId::from(u16::try_from(like).unwrap_or(0))).charset;
        let label = LABELS.iter().find(|(known, _)| *known == name);
        match label.and_then(|(_, label)| Encoding::for_label(label.as_bytes())) {
            Some(encoding) => {
                let disputed = DISPUTED.iter().find(|(known, _)| *known == name);
                Self::Known(encoding, disputed.map_or(&[], |(_, ranges)| ranges))
            }
            None if name == "binary" => Self::Binary,
            None => Self::Unknown,
        }
    }

    pub(crate) fn is_known(self) -> bool {
        matches!(self, Self::Known(..))
    }

    /// Text as UTF-8, and bytes as they are. `None` unless it is sure to be what a SELECT gives.
    pub(crate) fn decode(self, bytes: &[u8]) -> Option<Cow<'_, [u8]>> {
        match self {
            Self::Known(encoding, disputed) if encoding != encoding_rs::UTF_8 => {
                let text = encoding.decode_without_bom_handling_and_without_replacement(bytes)?;
                // The servers leave the codes unassigned that the Standard gives to private use.
                let is_private = |c: char| encoding == encoding_rs::GBK && ('\u{e000}'..='\u{f8ff}').contains(&c);
                let is_disputed = !disputed.is_empty()
                    && (text.contains(is_private)
                        || codes(bytes, encoding)
                            .any(|code| disputed.iter().any(|(first, last)| (*first..=*last).contains(&code))));
                (!is_disputed).then(|| text.into_owned().into_bytes().into())
            }
            Self::Unknown => None,
            _ => Some(bytes.into()),
        }
    }
}

/// Each character's bytes as a number. One of four bytes gives two, which are in no range.
fn codes<'a>(bytes: &'a [u8], encoding: &'static Encoding) -> impl Iterator<Item = u16> + 'a {
    let mut bytes = bytes.iter().copied();
    std::iter::from_fn(move || match bytes.next()? {
        lead @ 0x81.. if !encoding.is_single_byte() => Some(u16::from_be_bytes([lead, bytes.next()?])),
        byte => Some(byte.into()),
    })
}
