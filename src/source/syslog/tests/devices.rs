//! Messages as devices and programs write them.

use super::*;

/// The time, the host, and the message. A `¦` stands before the body, if that is not all of it.
/// They arrive at `THEN`, in 2026 on 25 December at 17:29:19.965 UTC.
const MESSAGES: &str = r#"
12-30T06:00:00.123 | peer | <189>4711: *Dec 30 06:00:00.123: %LINK-3-UPDOWN: Interface Gi0/1, changed state to up
12-30T05:00:00.123 | r1 | <189>4711: r1: .Dec 30 06:00:00.123 CET: %SYS-5-CONFIG_I: Configured
12-30T11:00:00 | 10.0.0.1 | <189>4711: 10.0.0.1: 000123: Dec 30 2026 06:00:00 EST: %SYS-5-RELOAD: x
12-30T06:00:00 | peer | <189>000123: Dec 30 06:00:00 ODD: %SYS-5-RELOAD: x
12-01T06:00:00 | peer | <189>*Dec  1 06:00:00: %SYS-5-RELOAD: x
arrival | peer | <189>12: 1w2d: %SYS-5-CONFIG_I: Configured
arrival | r1 | <189>12: r1: 00:00:46: %SYS-5-CONFIG_I: Configured
12-30T06:00:00 | peer | <189>: 2026 Dec 30 06:00:00 UTC: %ETHPORT-5-IF_UP: Interface Ethernet1/1 is up
12-30T06:00:00.290 | nexus | <189>nexus: 2026 Dec 30 06:00:00.290 UTC: %ETHPORT-5-IF_UP: x
12-30T06:00:00 | N9K-A | <189>2026 Dec 30 06:00:00 N9K-A ¦%ETHPORT-5-IF_UP: x
12-30T06:00:00.123 | xr1 | <187>26: xr1 RP/0/RSP0/CPU0:Dec 30 06:00:00.123 UTC: ifmgr[257]: %PKT_INFRA-LINK-3-UPDOWN : x
12-30T06:00:00.123 | peer | <187>26: RP/0/RSP0/CPU0:Dec 30 06:00:00.123 : ifmgr[257]: %PKT_INFRA-LINK-3-UPDOWN : x
12-30T06:00:00.123 | wlc | <182>wlc: *spamApTask0: Dec 30 06:00:00.123: %LWAPP-6-AP: x
12-30T06:00:00 | peer | <166>Dec 30 2026 06:00:00: %ASA-6-302013: Built inbound TCP connection
12-30T06:00:00 | gate | <166>Dec 30 2026 06:00:00 gate : %ASA-6-302013: Built
12-30T06:00:00 | gate | <166>2026-12-30T06:00:00Z gate: %FTD-6-302013: Built
12-30T06:00:00 | peer | <166>:Dec 30 06:00:00 UTC: %ASA-session-6-302013: Built
arrival | gate | <166>gate : %ASA-6-302013: Built
arrival | peer | <166>%ASA-6-302013: Built
12-30T06:00:00.123 | MX84 | <134>1 1798610400.123456789 MX84 ¦flows src=10.0.0.1
12-30T06:00:00 | mx1 | <28>Dec 30 06:00:00  mx1 ¦mib2d[1850]: SNMP_TRAP_LINK_DOWN: ifIndex 5
2025-12-30T06:00:00.123 | edge | <28>Dec 30 06:00:00.123 2025 edge ¦rpd[1]: x
12-30T06:00:00.123 | srx | <14>1 2026-12-30T06:00:00.123Z srx ¦RT_FLOW - RT_FLOW_SESSION_CREATE [junos@2636.1 a="b"]
12-30T06:00:00 | Huawei | <189>Dec 30 2026 06:00:00 Huawei ¦%%01SHELL/5/CMDRECORD(l)[125]:Record command
12-29T22:00:00 | HUAWEI | <189>2026-12-30 06:00:00+08:00 DST HUAWEI ¦%%01IFNET/4/LINK_STATE(l)[1]:x
12-30T00:30:00 | FG-100F | <189>date=2026-12-30 time=06:00:00 devname="FG-100F" devid="FG1" tz="+0530" hostname="example.com"
12-30T06:00:00.123 | fw | <189>date=2026-12-30 time=07:00:00 devname=fw eventtime=1798610400123456789 msg="a b"
12-30T06:00:00 | fw | <189>date=2026-12-30,time=06:00:00,devname=fw,type=traffic
12-30T06:00:00 | PA-VM | <14>Dec 30 06:00:00 PA-VM ¦1,2026/12/30 06:00:00,0123,TRAFFIC,end
12-30T06:00:00 | Palo | <14>Dec 30 06:00:00 Palo ¦1,2026/12/30 06:00:00,0123,TRAFFIC,end
12-30T06:00:00 | peer | <14>1,2026/12/30 06:00:00,0123,TRAFFIC,end
12-30T06:00:00 | utm | <30>2026:12:30-06:00:00 utm ¦ulogd[4]: id="2001"
12-30T09:00:00 | XG230 | <30>device="SFW" date=2026-12-30 time=06:00:00 timezone="-03" device_name="XG230"
12-30T05:00:00 | peer | <30>device_name="SFW" timestamp="2026-12-30T06:00:00+0100" device_model="XG135"
12-30T06:00:00 | 192.0.2.1 | <134>id=firewall sn=1 time="2026-12-30 06:00:00 UTC" fw=192.0.2.1 pri=6
12-30T06:00:00 | MikroTik | <30>Dec 30 06:00:00 MikroTik ¦user admin logged in
12-30T06:00:00 | Gateway | <30>Dec 30 06:00:00 Gateway ¦system,info,account user admin logged in
arrival | peer | system,info,account user admin logged in
12-30T06:00:00.123 | esx01.lab | <166>2026-12-30T06:00:00.123Z esx01.lab ¦Hostd: info hostd[2099]
12-30T06:00:00.123 | peer | <166>2026-12-30T06:00:00.123Z Hostd: info hostd[2099]
12-30T06:00:00 | peer | <46>Dec 30 06:00:00 syslogd started: BusyBox v1.36.1
12-30T06:00:00 | peer | <38>Dec 30 06:00:00 sshd[12]: Accepted publickey
12-30T06:00:00 | peer | <4>Dec 30 06:00:00 kernel: eth0 up
12-30T06:00:00 | peer | <22>Dec 30 06:00:00 postfix/smtpd[7]: connect
12-30T06:00:00 | peer | <13>Dec 30 06:00:00 last message repeated 3 times
12-30T06:00:00 | peer | <13>Dec 30 06:00:00 Backup of sda finished
12-30T06:00:00 | peer | <13>Dec 30 06:00:00 Starting nginx: ok
12-30T06:00:00 | peer | <13>Dec 30 06:00:00 2048 bytes lost
12-30T06:00:00 | peer | <13>Dec 30 06:00:00 alone
12-30T06:00:00 | myhost | <13>Dec 30 06:00:00 myhost ¦plain text
12-30T06:00:00 | staging | <13>Dec 30 06:00:00 staging ¦app: x
12-30T06:00:00 | 2001:db8::1 | <13>Dec 30 06:00:00 2001:db8::1 ¦app: x
1987-08-24T11:34:00 | mymachine | <165>Aug 24 05:34:00 CST 1987 mymachine ¦myproc[10]: x
12-25T17:35:00 | sh | <13>Dec 26 01:35:00 CST sh ¦app: eight hours east
12-30T05:00:00.123 | web | <13>2026-12-30T06:00:00.123456+01:00 web ¦app: x
12-30T06:00:00.123 | peer | <14>2026-12-30 06:00:00,123 INFO started
12-30T06:00:00.123 | peer | <14>2026-12-30 06:00:00,123 app.db WARNING: slow
12-30T06:00:00.123 | peer | <14>2026-12-30 06:00:00,123 - app - INFO - started
12-30T06:00:00.123 | peer | <14>2026-12-30 06:00:00,123 urllib3 DEBUG connecting
12-30T06:00:00 | web-1 | <13>Wed DEC 30 06:00:00 2026 web-1 ¦app: x
12-30T06:00:00 | ns1 | <134> 12/30/2026:06:00:00 GMT ns1 ¦0-PPE-0 : default TCP CONN_DELINK
12-30T06:00:00 | ns1 | <134> 30/12/2026:06:00:00 GMT ns1 ¦0-PPE-0 : default TCP CONN_DELINK
arrival | ns1 | <134> 01/02/2026:06:00:00 GMT ns1 0-PPE-0 : either month
12-30T06:00:00 | web-1 | <13>30 Dec 2026 06:00:00 web-1 ¦app: x
12-30T05:00:00 | web-1 | <13>Wed, 30 Dec 2026 06:00:00 +0100 web-1 ¦app: x
12-30T06:00:00 | web-1 | <13>December 30 06:00:00 web-1 ¦app: x
12-30T18:00:00 | web-1 | <13>Dec 30, 2026 6:00:00 PM web-1 ¦app: x
12-30T00:05:00 | web-1 | <13>Dec 30 12:05:00 AM web-1 ¦app: x
12-30T06:00:00 | r1 | <30>dec/30/2026 06:00:00 r1 ¦system,info x
02-01T06:00:00 | peer | <13>01.02.2026 06:00:00 INFO x
12-30T06:00:00.123 | peer | <14>[2026-12-30 06:00:00,123] INFO in app: x
12-30T06:00:00 | web-1 | Dec 30 06:00:00 web-1 app: no priority
arrival | web-1 | <13>Feb 31 06:00:00 web-1 app: no such day
arrival | web-1 | <13>1 - web-1 ¦app - - - no time
12-30T06:00:00 | peer | <13>1 2026-12-30T06:00:00Z - ¦app - - - no host
arrival | peer | <12>app: record one
arrival | peer | <12>backup: 2020-01-01 00:00:00 snapshot deleted
arrival | peer | <12>3 disks failed
arrival | peer | <12>- item one
arrival | peer | <abc>bad priority
"#;

#[test]
fn every_message_has_a_time_and_a_host_and_loses_no_text() {
    for row in MESSAGES.trim().lines() {
        let [time, host, message] = Vec::from_iter(row.splitn(3, " | "))[..] else {
            panic!("{row}")
        };
        let millis = match time {
            "arrival" => THEN,
            _ => {
                let year = if time.find('-') == Some(2) { "2026-" } else { "" };
                format!("{year}{time}Z").parse::<jiff::Timestamp>().unwrap().as_millisecond()
            }
        };
        let (body, message) = (message.rsplit('¦').next().unwrap(), message.replace('¦', ""));
        for dialect in [Dialect::Classic, Dialect::Multiport] {
            let events =
                parse(&Syntax { dialect, ..classic("none") }, 2500, message.clone() + "\n");
            let [Event { headers, body: found }] = &events[..] else { panic!("{row}: {events:?}") };
            let found = [&*headers["timestamp"], &headers["host"], str::from_utf8(found).unwrap()];
            assert_eq!(found, [&*millis.to_string(), host, body], "{row}");
            let has_priority = message.starts_with('<') && !message.contains("<abc>");
            assert_eq!(headers.contains_key("flume.syslog.status"), !has_priority, "{row}");
        }
    }
}

#[test]
fn a_byte_order_mark_reaches_no_event() {
    for (message, body) in [
        ("<34>1 2026-12-30T06:00:00Z h su - ID47 - \u{feff}failed", "su - ID47 - failed"),
        ("\u{feff}<34>Dec 30 06:00:00 web-1 su: failed", "su: failed"),
        ("<34>\u{feff}su: failed", "<34>su: failed"),
    ] {
        assert_eq!(bodies(&parse(&classic("none"), 2500, format!("{message}\n"))), [body]);
    }
}

#[test]
fn of_a_day_and_a_month_in_either_order_the_date_just_now_is_meant() {
    let mut parser = Parser::new(&classic("none").into());
    for now in ["2026-01-02T06:00:00Z", "2026-02-01T06:00:00Z"] {
        let (millis, mut batch) =
            (now.parse::<jiff::Timestamp>().unwrap().as_millisecond(), Batch::new());
        let (whole, receipt) =
            (Part { is_first: true, is_last: true }, Receipt { millis: millis + 5, ..RECEIPT });
        parser.push(b"<1>01/02/2026:06:00:00 GMT ns1 x", whole, receipt, &mut batch);
        assert_eq!(batch.iter().next().unwrap().header("timestamp"), Some(&*millis.to_string()));
    }
}

#[test]
fn of_an_hour_that_comes_twice_the_one_just_now_is_meant() {
    let syntax = Syntax { zone: TimeZone::get("Europe/Berlin").unwrap(), ..classic("none") };
    let mut parser = Parser::new(&syntax.into());
    for now in ["2026-10-25T00:30:00Z", "2026-10-25T01:30:00Z"] {
        let (millis, mut batch) =
            (now.parse::<jiff::Timestamp>().unwrap().as_millisecond(), Batch::new());
        let (whole, receipt) =
            (Part { is_first: true, is_last: true }, Receipt { millis: millis + 5, ..RECEIPT });
        parser.push(b"<1>Oct 25 02:30:00 h x", whole, receipt, &mut batch);
        assert_eq!(batch.iter().next().unwrap().header("timestamp"), Some(&*millis.to_string()));
    }
}
