//! Generations as logging libraries and scripts name them.

use super::rig::*;
use crate::format::archive::Archive;

/// `#` is the generation's number.
const NAMES: [&str; 12] = [
    "app-#.log",
    "app-#.log.gz",
    "2026-12/app-12-30-2026-#.log.gz",
    "archived/app.2026-12-30.#.gz",
    "app.log-0#-12-2026.gz",
    "app.log.#.old",
    "app.log.#.old.gz",
    "app.log_#.gz",
    "app.log.2026-12-30T0#-00-00Z.gz",
    "2026-12-0#-app.log.gz",
    "2026-12-30-#.log.gz",
    "app_#.txt.gz",
];

fn rotate(rig: &Rig, to: &str) {
    let plain = to.trim_end_matches(".gz");
    rig.append(plain, "");
    rig.rename("app.log", plain);
    rig.append("app.log", "");
    if plain != to {
        rig.append(to, Archive::Gzip.pack(&rig.content(plain)));
        rig.remove(plain);
    }
}

#[test]
fn one_generation_that_is_recognised_shows_how_the_others_are_named() {
    for (name, pattern) in NAMES.into_iter().flat_map(|it| [(it, LIVE), (it, r"(app\.log|.*gz)")]) {
        for downs in [[true, false, true], [false, true, true]] {
            let (mut rig, mut number) = (Rig::new(pattern, ""), 0);
            for (round, is_down) in numbered("", 0..60).chunks(20).zip(downs) {
                rig.append("app.log", text_of(&round[..5]));
                assert_eq!(rig.run(), round[..5], "{name}, {pattern}, {downs:?}");
                if is_down {
                    rig.kill();
                }
                for lines in round[5..].chunks(5) {
                    rig.append("app.log", text_of(lines));
                    number += 1;
                    rotate(&rig, &name.replace('#', &number.to_string()));
                    if !is_down {
                        rig.idle(std::time::Duration::ZERO);
                    }
                }
                assert_eq!(rig.run(), round[5..], "{name}, {pattern}, {downs:?}");
            }
            rig.assert_at_rest();
            assert_eq!(rig.count("FileVanishedCount"), 0, "{name}, {pattern}, {downs:?}");
        }
    }
}

#[test]
fn other_logs_with_such_names_are_left_alone() {
    let mut rig = Rig::new(r"web1\.log", "");
    rig.append("web1.log", "banner\n");
    assert_eq!(rig.run(), ["banner"]);
    rig.kill();
    let pack = |name, text: &str| rig.append(name, Archive::Gzip.pack(text.as_bytes()));
    rig.append("web1-7.log", "banner\nforeign\n");
    pack("web1-7.log.1.gz", "banner\nforeign\n");
    pack("web1-8.log.gz", "foreign\n");
    pack("web12-1.log.gz", "banner\nforeign\n");
    rig.remove("web1.log");
    rig.append("web1.log", "one\n");
    assert_eq!(rig.run(), ["one"]);
    assert_eq!(rig.count("FileVanishedCount"), 1);

    rig.kill();
    for (name, text) in
        [("web1_1.gz", "one\ntwo\n"), ("web2_2.gz", "no\n"), ("web1_2.gz", "three\n")]
    {
        rig.append(name, Archive::Gzip.pack(text.as_bytes()));
    }
    rig.remove("web1.log");
    rig.append("web1.log", "four\n");
    assert_eq!(rig.run(), ["two", "three", "four"]);
}
