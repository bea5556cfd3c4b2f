package store

import (
	"context"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
)

const maxAuditDetail = 2000

// AuditEvent is something that was done.
type AuditEvent struct {
	Time                                    time.Time
	Project, Actor, Address, Action, Detail string
}

// PutAuditEvent adds to the audit log.
func (s *Store) PutAuditEvent(ctx context.Context, e AuditEvent) error {
	return s.write(ctx, "write to the audit log", func(ctx context.Context) error {
		return s.insert(ctx, "audit_log (project, time, actor, address, action, detail)", func(rows driver.Batch) error {
			return rows.Append(cutName(e.Project), e.Time, cutName(e.Actor), e.Address, e.Action, e.Detail[:min(len(e.Detail), maxAuditDetail)])
		})
	})
}

// AuditQuery selects events by the fields that are set.
type AuditQuery struct {
	Project, Action string
	// Before is in Unix nanoseconds.
	Before int64
	Limit  int
}

// AuditEvents returns events, newest first.
func (s *Store) AuditEvents(ctx context.Context, q AuditQuery) (events []AuditEvent, _ error) {
	var c conditions
	c.add("true")
	c.equalIfSet("project", cutName(q.Project))
	c.equalIfSet("action", q.Action)
	if q.Before != 0 {
		c.add("toUnixTimestamp64Nano(time) < " + c.bind(q.Before))
	}
	sql := "SELECT time, project, actor, address, action, detail FROM audit_log FINAL" + c.where() + " ORDER BY time DESC LIMIT " + c.bind(q.Limit)
	err := s.query(ctx, "read the audit log", sql, func(row driver.Rows) error {
		var e AuditEvent
		err := row.Scan(&e.Time, &e.Project, &e.Actor, &e.Address, &e.Action, &e.Detail)
		events = append(events, e)
		return err
	}, c.args...)
	return events, err
}
