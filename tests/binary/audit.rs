//! The audit that every crash test relies on must notice each kind of fault.

use std::fs;

use crate::support::Scratch;
use crate::support::lines::{Audit, Auditor, LogWriter, line};

fn audit(files: &[String]) -> Audit {
    let mut auditor = Auditor::new("app", 4);
    files.iter().for_each(|file| auditor.read(file.as_bytes()).unwrap());
    auditor.finish()
}

fn lines(numbers: &[u64]) -> String {
    numbers.iter().map(|&number| line("app", number)).collect()
}

#[test]
fn each_kind_of_fault_is_counted() {
    let exact = Audit { written: 4, ..Audit::default() };
    assert!(audit(&[lines(&[0, 1]), lines(&[2, 3])]).is_exact());
    for (output, expected) in [
        (lines(&[0, 1, 3]), Audit { lost: 1, ..exact }),
        (lines(&[0, 1, 2]), Audit { lost: 1, ..exact }),
        (lines(&[0, 1, 0, 1, 2, 3]), Audit { repeated: 2, ..exact }),
        (lines(&[0, 2, 1, 3]), Audit { out_of_order: 1, ..exact }),
        (lines(&[0, 1, 2, 3, 4]), Audit { torn: 1, ..exact }),
        (lines(&[0, 1, 2, 3]) + "\0\0", Audit { torn: 1, ..exact }),
    ] {
        assert_eq!(audit(&[output]), expected);
        assert!(!expected.is_exact());
    }
}

#[test]
fn a_line_cut_anywhere_is_torn() {
    let whole = line("app", 1);
    for cut in 1..whole.len() {
        let found = audit(&[lines(&[0]) + &whole[..cut], lines(&[1, 2, 3])]);
        assert_eq!(found, Audit { written: 4, torn: 1, ..Audit::default() });
    }
}

#[test]
fn rolled_files_are_read_in_the_order_of_their_numbers() {
    let scratch = Scratch::new();
    let mut log = LogWriter::create(&scratch.path("logs"), "app").unwrap();
    for _ in 0..12 {
        log.append(3).unwrap();
        log.rotate().unwrap();
    }
    assert!(log.audit(&scratch.path("logs")).unwrap().is_exact());
    fs::remove_file(scratch.path("logs/app.log.10")).unwrap();
    assert_eq!(log.audit(&scratch.path("logs")).unwrap().lost, 3);
}
