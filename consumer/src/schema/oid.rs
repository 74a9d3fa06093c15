//! The numbers of the built-in base types, from `pg_type.dat`.

pub const BOOL: u32 = 16;
pub const BYTEA: u32 = 17;
pub const CHAR: u32 = 18;
pub const NAME: u32 = 19;
pub const INT8: u32 = 20;
pub const INT2: u32 = 21;
pub const INT4: u32 = 23;
pub const TEXT: u32 = 25;
pub const TID: u32 = 27;
pub const JSON: u32 = 114;
pub const XML: u32 = 142;
pub const NODE_TREE: u32 = 194;
pub const POINT: u32 = 600;
pub const LSEG: u32 = 601;
pub const PATH: u32 = 602;
pub const BOX: u32 = 603;
pub const POLYGON: u32 = 604;
pub const LINE: u32 = 628;
pub const CIDR: u32 = 650;
pub const FLOAT4: u32 = 700;
pub const FLOAT8: u32 = 701;
pub const CIRCLE: u32 = 718;
pub const MACADDR8: u32 = 774;
pub const MONEY: u32 = 790;
pub const MACADDR: u32 = 829;
pub const INET: u32 = 869;
pub const BPCHAR: u32 = 1042;
pub const VARCHAR: u32 = 1043;
pub const DATE: u32 = 1082;
pub const TIME: u32 = 1083;
pub const TIMESTAMP: u32 = 1114;
pub const TIMESTAMPTZ: u32 = 1184;
pub const INTERVAL: u32 = 1186;
pub const TIMETZ: u32 = 1266;
pub const BIT: u32 = 1560;
pub const VARBIT: u32 = 1562;
pub const NUMERIC: u32 = 1700;
pub const REFCURSOR: u32 = 1790;
pub const UUID: u32 = 2950;
pub const TXID_SNAPSHOT: u32 = 2970;
pub const LSN: u32 = 3220;
pub const TSVECTOR: u32 = 3614;
pub const JSONB: u32 = 3802;
pub const JSONPATH: u32 = 4072;
pub const SNAPSHOT: u32 = 5038;
pub const XID8: u32 = 5069;

/// Whether it is `oid`, `xid` or `cid`, all of which are four unsigned bytes.
pub fn is_identifier(oid: u32) -> bool {
    matches!(oid, 26 | 28 | 29)
}

/// Whether its input function only raises an error: trees of expressions, statistics, and what
/// indexes hold.
pub fn is_output_only(oid: u32) -> bool {
    matches!(oid, NODE_TREE | 3361 | 3402 | 3642 | 4600 | 4601 | 5017)
}

/// Whether its send form is its text.
pub fn is_text(oid: u32) -> bool {
    matches!(
        oid,
        NAME | TEXT | JSON | XML | NODE_TREE | BPCHAR | VARCHAR | REFCURSOR
    )
}
