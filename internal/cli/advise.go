package cli

import "github.com/spf13/cobra"

func (a *app) advise() *cobra.Command { return &cobra.Command{Use: "advise"} } // TODO(advise)
