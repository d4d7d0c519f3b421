use super::*;

fn file() -> String {
    let records = vec![put("a", "{\"text\":\"é\\n\"}"), sealed("b\r\n", "2")];
    let version = PlanVersion { epoch: 1, revision: 2 };
    let backup = Backup { taken_at: jiff::Timestamp::UNIX_EPOCH, version, records };
    assert!(Backup::from_bytes(&backup.to_bytes()).unwrap().records == backup.records);
    String::from_utf8(backup.to_bytes()).unwrap()
}

#[test]
fn every_truncation_and_every_changed_byte_is_noticed() {
    let file = file().trim_end().as_bytes().to_vec();
    for at in 0..file.len() {
        assert!(Backup::from_bytes(&file[..at]).is_err(), "cut at {at}");
        let mut changed = file.clone();
        changed[at] ^= 1;
        assert!(Backup::from_bytes(&changed).is_err(), "changed at {at}");
    }
}

#[test]
fn a_copy_made_as_text_is_read_and_other_files_are_told_apart() {
    let read = |text: &str| Backup::from_bytes(text.as_bytes()).map(|backup| backup.to_bytes());
    assert_eq!(read(&format!("\u{feff}{}\r\n", file().replace('\n', "\r\n"))), Ok(file().into()));
    assert_eq!(read("{\"selvedgeBackup\":99}\n..."), Err(BackupError::Newer(99)));
    assert_eq!(read("SQLite format 3\0"), Err(BackupError::NotABackup));
    assert_eq!(read(&file().replace("é", "e")), Err(BackupError::Damaged));
}
