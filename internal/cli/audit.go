package cli

import "github.com/spf13/cobra"

func (a *app) audit() *cobra.Command { return &cobra.Command{Use: "audit"} } // TODO(audit)
