package yamlfile

import (
	"fmt"
	"strconv"
	"strings"
)

// CheckVersion refuses the version that a file states under a key, unless it is from 1 to latest.
func CheckVersion(key, stated string, latest int) error {
	version, err := strconv.Atoi(strings.TrimSpace(stated))
	switch {
	case err != nil || version < 1:
		return fmt.Errorf("%s must be the number of a version, such as %d", key, latest)
	case version > latest:
		return fmt.Errorf("%s is %d, and this Backstep reads up to %d; upgrade Backstep", key, version, latest)
	}
	return nil
}
