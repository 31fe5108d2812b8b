//! Each of sengi's own parsers as a function of any bytes. None may panic, hang or take much memory.
//! The fuzzers in `fuzz/` call these, and so does an ordinary test.

use std::io::{Cursor, Read, Write};
use std::os::fd::AsRawFd;

use prost::Message;
use sengi_base::settings::RawSettings;
use sengi_base::stored;
use sengi_dfs::xattrs::{self, Encoding};
use sengi_engine::java;
use sengi_engine::{Codec, KeyFields, Merge, locate_partition, print_pairs};
use sengi_namenode::stored::{
    Committed, Ownership, Record, Replay, State, journal_header, read_checkpoint, write_checkpoint,
};
use sengi_net::security::{Security, Token, delegation};
use sengi_proto::MasterId;
use sengi_proto::acls::{Change, parse_entries};
use sengi_proto::hadoop_rpc::Sasl;
use sengi_proto::log::entry::Payload;
use sengi_proto::log::{Batch, Entry, JournalRecord, LogId};
use sengi_server::hadoop::{Challenge, Frame};
use sengi_tables::{AvroReader, CsvOptions, CsvReader, ParquetReader};
use sengi_tables::{Partitions, Shape, TableReader, write_json};

pub type Parser = fn(&[u8]);

pub const ALL: [(&str, Parser); 18] = [
    ("hadoop_rpc", hadoop_rpc),
    ("hadoop_tokens", hadoop_tokens),
    ("sasl_answers", sasl_answers),
    ("java_messages", java_messages),
    ("packets", packets),
    ("journal", journal),
    ("checkpoint", checkpoint),
    ("spills", spills),
    ("globs", globs),
    ("key_fields", key_fields),
    ("acls_and_attributes", acls_and_attributes),
    ("csv", csv),
    ("avro", avro),
    ("parquet", parquet),
    ("sequence_files", sequence_files),
    ("block_codecs", block_codecs),
    ("tokens", tokens),
    ("site_files", site_files),
];

/// A few bytes may hold any number of rows, so only the first are read.
fn print_rows(reader: sengi_base::Result<impl TableReader>) {
    let Ok(mut reader) = reader else { return };
    for _ in 0..2000 {
        let Ok(Some(row)) = reader.next(&Partitions::default()) else {
            return;
        };
        let _ = row.and_then(|row| write_json(&row, &mut Vec::new()));
    }
}

fn csv(bytes: &[u8]) {
    let options = CsvOptions {
        separator: None,
        escape: bytes.last().copied().filter(|&byte| byte != b'"'),
        has_header: true,
        record_limit: 100,
    };
    let reader = CsvReader::new(Cursor::new(bytes), options, &Shape::Unknown);
    print_rows(reader.and_then(|reader| reader.within(bytes.len() as u64 / 2..u64::MAX)));
    let _ = Shape::parse(&String::from_utf8_lossy(bytes));
}

fn avro(bytes: &[u8]) {
    print_rows(AvroReader::new(Cursor::new(bytes), 0..u64::MAX));
}

fn parquet(bytes: &[u8]) {
    print_rows(ParquetReader::new(
        bytes.to_vec(),
        0..u64::MAX,
        &Shape::Unknown,
    ));
}

fn sequence_files(bytes: &[u8]) {
    let _ = print_pairs(Cursor::new(bytes), |_| Ok(()));
}

/// The other codecs' framing is their libraries'.
fn block_codecs(bytes: &[u8]) {
    for codec in [Codec::Snappy, Codec::Lz4] {
        if let Ok(plain) = codec.decode_unbuffered(bytes) {
            let _ = std::io::copy(&mut plain.take(1 << 20), &mut std::io::sink());
        }
    }
}

fn tokens(bytes: &[u8]) {
    if let Ok(token) = Token::parse(&String::from_utf8_lossy(bytes)) {
        assert!(
            Token::parse(token.reveal()).is_ok_and(|again| again.claims().id == token.claims().id)
        );
    }
}

fn site_files(bytes: &[u8]) {
    // It would read whatever file the bytes name.
    if String::from_utf8_lossy(bytes)
        .replace('\0', "")
        .contains("href")
    {
        return;
    }
    let mut file = sengi_base::linux::memory_file().unwrap();
    file.write_all(bytes).unwrap();
    let mut settings = RawSettings::default();
    if settings
        .load_xml(format!("/proc/self/fd/{}", file.as_raw_fd()).as_ref())
        .is_ok()
    {
        let _ = settings.check(&[]);
    }
}

fn acls_and_attributes(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    for entry in parse_entries(&text, Change::Set).unwrap_or_default() {
        assert_eq!(
            parse_entries(&entry.to_string(), Change::Set),
            Ok(vec![entry])
        );
    }
    let _ = (xattrs::named(&text), xattrs::decode(&text));
    for encoding in [Encoding::Hex, Encoding::Base64] {
        assert_eq!(xattrs::decode(&encoding.encode(bytes)).unwrap(), bytes);
    }
}

fn hadoop_rpc(bytes: &[u8]) {
    let mut received = bytes.into();
    while Frame::take(&mut received).is_ok_and(|frame| frame.is_some()) {}
}

fn hadoop_tokens(bytes: &[u8]) {
    delegation::find_in_file(bytes);
    delegation::from_url_text(&String::from_utf8_lossy(bytes));
}

fn sasl_answers(bytes: &[u8]) {
    let answer = Sasl {
        token: Some(bytes.to_vec()),
        ..Sasl::default()
    };
    let challenge = Challenge::new().unwrap();
    assert!(challenge.check(&Security::Open, &answer).is_err());
}

fn java_messages(bytes: &[u8]) {
    let message = java::Message::parse(&String::from_utf8_lossy(bytes));
    assert_eq!(java::Message::parse(&message.to_string()), message);
}

fn packets(mut bytes: &[u8]) {
    let mut packet = sengi_proto::packet::Packet::default();
    while packet
        .read(&mut bytes, sengi_proto::ChecksumKind::Crc32c.into())
        .is_ok()
    {
        assert!(packet.header.end() >= packet.header.offset());
        assert!(
            sengi_proto::ChecksumKind::Crc32c.verified_length(&packet.data, &packet.checksums)
                <= packet.data.len()
        );
    }
}

fn empty_namespace() -> Committed {
    let root = Ownership {
        owner: "a".into(),
        group: "b".into(),
    };
    Committed::found(
        State::new(String::new(), &root, 0).unwrap(),
        MasterId(1),
        "",
    )
}

fn as_checkpoint(committed: &Committed) -> Vec<u8> {
    let mut bytes = Vec::new();
    write_checkpoint(&mut bytes, &committed.state, &committed.position).unwrap();
    bytes
}

/// The bytes are tried as they are, and under right checksums, which a fuzzer would not guess: as a
/// record, and as the edits in one.
fn journal(bytes: &[u8]) {
    let batch = Batch {
        first_edit: 1,
        count: 1,
        edits: bytes.to_vec(),
    };
    let with_edits = JournalRecord {
        vote: None,
        committed_end: 3,
        entries: vec![Entry {
            id: LogId { term: 1, index: 2 },
            payload: Some(Payload::Batch(batch)),
        }],
    };
    let sealed = |body: &[u8]| Record { first: 2, body }.encode(0);
    for rest in [
        bytes.to_vec(),
        sealed(bytes),
        sealed(&with_edits.encode_to_vec()),
    ] {
        let mut replay = Replay::from(Some(empty_namespace()));
        if replay
            .read_segment(1, &[journal_header(0), rest].concat())
            .is_ok()
        {
            as_checkpoint(&replay.committed.unwrap());
        }
    }
}

fn checkpoint(bytes: &[u8]) {
    let empty = empty_namespace();
    let mut sealed = as_checkpoint(&empty);
    let raw = [&sealed[..stored::Format::HEADER_SIZE], bytes].concat();
    sealed.truncate(
        stored::Format::HEADER_SIZE + stored::FRAME_HEADER_SIZE + empty.position.encoded_len(),
    );
    stored::write_frame(&mut sealed, bytes).unwrap();
    for file in [raw, sealed] {
        if let Ok(committed) = read_checkpoint(&file[..], file.len() as u64) {
            as_checkpoint(&committed);
        }
    }
}

fn spills(bytes: &[u8]) {
    let entry = [
        &40u64.to_le_bytes()[..],
        &(bytes.len() as u64).to_le_bytes(),
        &crc32fast::hash(bytes).to_le_bytes(),
    ]
    .concat();
    for content in [bytes.to_vec(), [&entry, &entry, bytes].concat()] {
        let mut file = sengi_base::linux::memory_file().unwrap();
        let mut key = Default::default();
        file.write_all(&content).unwrap();
        let Ok(mut merge) = locate_partition(file.into(), 0, 0).and_then(Merge::of_runs) else {
            continue;
        };
        while !merge.is_done()
            && merge.key(&mut key).is_ok()
            && merge.value().is_ok()
            && merge.advance().is_ok()
        {}
    }
}

fn globs(bytes: &[u8]) {
    if let Some((pattern, name)) = String::from_utf8_lossy(bytes).split_once('\n') {
        let _ = sengi_dfs::matches(pattern, name);
    }
}

fn key_fields(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    if let [options, separator, key] = text.splitn(3, '\n').collect::<Vec<_>>()[..]
        && let Ok(fields) = KeyFields::parse(options, separator)
    {
        fields.hash(key.as_bytes());
        fields.encode(key.as_bytes(), &mut Vec::new());
    }
}
