package store

import (
	"context"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"
)

// Disk is a server's default disk, in bytes.
type Disk struct {
	// Server is empty unless it is one of a cluster.
	Server             string
	Free, Size, Stored uint64
}

// Disks returns those of the servers that answer, and the errors of the others.
func (s *Store) Disks(ctx context.Context) (disks []Disk, _ error) {
	const sql = "SELECT free_space, total_space, assumeNotNull((SELECT sum(bytes_on_disk) FROM system.parts WHERE active AND " + inDatabase + ")) FROM system.disks WHERE name = 'default'"
	err := s.onHolders(func(s *Store) error {
		return s.query(ctx, "read the disk's size", sql, func(row driver.Rows) error {
			var disk Disk
			if s.node != nil {
				disk.Server = s.node.address
			}
			err := row.Scan(&disk.Free, &disk.Size, &disk.Stored)
			disks = append(disks, disk)
			return err
		})
	})
	return disks, err
}
